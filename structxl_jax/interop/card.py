"""The model card of an export, made from what the run says of itself."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from structxl_jax.config.keys import flatten
from structxl_jax.config.schema import FinetuneConfig, PretrainConfig
from structxl_jax.data.labelled.examples import Head
from structxl_jax.data.objectives.baselines import HELDOUT_SCORES
from structxl_jax.errors import plural
from structxl_jax.interop.averaging import as_trained, averages
from structxl_jax.interop.families import family_of
from structxl_jax.interop.folder import EXTRA_WEIGHTS_FILE
from structxl_jax.interop.model import EXAMPLE_HASHES, History, LoadedModel, Shrinking
from structxl_jax.interop.task_heads import head_of, read_length
from structxl_jax.interop.usage import usage_of
from structxl_jax.tasks.data_defaults import is_small_dev_set
from structxl_jax.tasks.registry import TASKS, task_for
from structxl_jax.training import upgrade

_SENTENCE_OBJECTIVES = {"none": [], "next": ["next sentence"], "order": ["three-way sentence order"]}


def model_card(model: LoadedModel, architecture: str, title: str, aside: Sequence[str]) -> str:
    """Of the model as it is exported, with any layer that the export adds."""
    history, shrinking = model.history, model.shrinking
    base: str | None
    if shrinking:
        base, is_on_hub, origin = (
            shrinking.teacher,
            shrinking.teacher_revision,
            f"shrunk from {_code(shrinking.teacher)}",
        )
    elif history:
        base, is_on_hub = history.base_model, history.base_revision
        verb = "fine-tuned" if history.head else "continued"
        origin = f"{verb} from {_code(base)}" if base else "pretrained from scratch"
    else:
        base, is_on_hub = model.public_name, model.revision
        origin = f"converted from {_code(base)}"
    if lexical := model.embedder and model.embedder.lexical:
        base, is_on_hub = lexical.origin["model"], lexical.origin["revision"]
        origin = f"adapted from {_code(base)} to {plural(lexical.origin['documents'], 'document')}"
    is_untrained = bool(history and base and not history.step and not shrinking and not lexical)
    usage = usage_of(model, title)
    metadata = {
        "library_name": usage.library,
        "pipeline_tag": usage.pipeline_tag,
        "tags": ["structxl", family_of(model.config).model_type],
    }
    metadata |= {"base_model": base} if base and is_on_hub else {}
    sections = [
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in metadata.items()), "---"]),
        f"# {_code(title)}",
        f"{usage.what}, {origin} with StructXL. It loads as `{architecture}`."
        + (" The terms of that model apply to this one." if base else ""),
        f"```python\n{usage.program}\nprint(result)\n```",
        *["**These are the initial model's weights:** the checkpoint is that of step 0."] * is_untrained,
        *_limits(model),
        "## Model",
        _table(("Property", "Value"), _properties(model)),
    ]
    if lexical:
        sections.append(
            f"It adds the lexical vectors of {len(lexical.token_K):,} pieces to the encoder's vector. "
            "sentence-transformers does that with the Python file in this folder. Anything that loads the "
            "encoder alone gets the vectors from before the adaptation. The pieces show which words the "
            "documents use."
        )
    if aside:
        names = ", ".join(map(_code, aside))
        sections.append(f"`{EXTRA_WEIGHTS_FILE}` holds what transformers has no place for: {names}.")
    if model.example_hashes:
        sections.append(
            f"`{EXAMPLE_HASHES}` lets `structxl evaluate` leave out the examples that the model was trained "
            "on. It holds no text, but whoever has a text can tell whether it was one of them. "
            "The model works without it."
        )
    if shrinking:
        sections += ["## Shrinking", _table(("Property", "Value"), _shrinking(shrinking, model))]
    elif history and history.head:
        sections += ["## Fine-tuning", _table(("Setting", "Value"), _finetuning(history, head_of(model)))]
        sections += _task_scores(history, head_of(model))
    elif history:
        sections += ["## Training", _table(("Setting", "Value"), _training(history))]
        if scores := list(_scores(history.heldout)):
            sections += ["## Held-out text", _table(("Measure", "This model", "Baseline", "Count"), scores)]
    return "\n\n".join(sections) + "\n"


def _limits(model: LoadedModel) -> Iterable[str]:
    """Where the card's example differs from `structxl predict`."""
    history = model.history
    if not (history and history.head) or model.embedder:
        return
    is_cut = history.config["data"].get("long_text", "cut") == "cut"
    has_windows = not is_cut or "data.long_text" not in TASKS[head_of(model).name].config_keys
    rest = ", where `structxl predict` reads it in several windows" * has_windows
    yield f"It reads {read_length(model):,} tokens at once. This example cuts a longer text{rest}."
    if averages(history) and model.config.traits.averages_by_layer:
        yield (
            "Its last layer only averages the states, for the classifier, so leave that out if you want a "
            "state for each token."
        )
    if floor := history.config["task"].get("abstain_below"):
        yield f"`structxl predict` gives no class where the score is below {floor:g}."
    if (texts := len(history.head["text_columns"])) > 2:
        yield f"It was trained on {texts} texts an example, which only `structxl predict` lays out."


def _task_scores(history: History, head: Head) -> Iterable[str]:
    threshold = " and the threshold" * bool(history.dev.keys() & {"threshold", "no_answer_threshold"})
    no_test = " There was no test set." * (not history.test)
    picked = (
        f"The checkpoint{threshold} {'were' if threshold else 'was'} picked on the dev set, so these scores "
        "are likely higher than on new data." + no_test
    )
    if folds := history.dev.get("folds"):
        picked = (
            f"These scores are of {folds} models that were trained in the same way, each scored on examples "
            "that it was not trained on. They also chose the checkpoint and its calibration. This model was "
            "trained on all examples." + no_test
        )
    if is_small_dev_set(config := upgrade.config(FinetuneConfig, history.config), history.dev):
        fitted = " The threshold was picked on it." * bool(threshold)
        picked = f"The dev set is small, so these scores are rough.{fitted}{no_test}"
    if failure := task_for(config.task, head).failure(history.dev):
        yield f"**Training failed:** {failure}"
    for title, note, scores in (
        ("Test set", "These are the model's scores: nothing was picked on this set.", history.test),
        ("Cross-validation" if folds else "Dev set", picked, history.dev),
    ):
        rows = [(name, f"{value:,.6g}") for name, value in scores.items() if isinstance(value, int | float)]
        if seen := scores.get("seen_examples"):
            note += f" {seen:,} of its examples were also trained on."
        yield from (f"## {title}", note, _table(("Measure", "Value"), rows)) if rows else ()


def _properties(model: LoadedModel) -> list[tuple[str, str]]:
    config, tokenizer = model.config, model.tokenizer
    return [
        ("Layers, width, heads", f"{config.layers}, {config.width}, {config.heads}"),
        ("Positions", config.backbone + ("" if config.traits.any_length else f", {config.max_positions}")),
        ("Activation", config.activation),
        ("Parameters", f"{sum(array.size for array in flatten(model.params).values()):,}"),
        ("Vocabulary", f"{tokenizer.size:,} pieces, {tokenizer.kind}"),
        ("Case", "lowered" if tokenizer.normalizer.lowercase else "kept"),
    ]


def _shrinking(made: Shrinking, exported: LoadedModel) -> Iterable[tuple[str, str]]:
    def size(layers: int, pieces: int, parameters: int) -> str:
        return f"{plural(layers, 'layer')} and {pieces:,} pieces: {parameters:,} parameters"

    teacher = size(made.teacher_layers, made.teacher_pieces, made.teacher_parameters)
    own = as_trained(exported, exported.history) if exported.history else exported
    apart = ". Neither row counts the layer that averages." * (own.config.layers < exported.config.layers)
    yield "Teacher", f"{_code(made.teacher)}, with {teacher}"
    yield "Student", size(own.config.layers, own.tokenizer.size, own.parameter_count) + apart
    yield "Training", f"{made.step:,} steps on {made.texts:,} unlabelled texts" if made.texts else "None"
    if made.agreement is not None:
        yield f"On {made.heldout_texts:,} held-out texts", f"{made.agreement:.1f}% {made.agreement_meaning}"


def _training(history: History) -> list[tuple[str, str]]:
    config = upgrade.config(PretrainConfig, history.config)
    objectives = [f"{config.objective.tokens} language modelling"]
    objectives += ["word order"] * config.objective.word_order
    objectives += _SENTENCE_OBJECTIVES[config.objective.sentence]
    stores = [
        f"{_code(store['name'])} (fingerprint {store['fingerprint'][:12]}, weight {store['weight']:.3g})"
        for store in history.data
    ]
    memory = f", memory {config.data.memory_length}" if config.data.memory_length else ""
    return [
        ("Objectives", ", ".join(objectives)),
        ("Steps", f"{history.step:,} of {config.train.steps:,}"),
        ("Batch", f"{config.train.batch_size:,} rows of {config.data.length} tokens{memory}"),
        ("Peak learning rate", f"{config.optimizer.learning_rate:g}"),
        ("Seed", str(config.seed)),
        ("Data", "; ".join(stores)),
        ("Full config", "under `structxl` in `config.json`"),
    ]


def _finetuning(history: History, head: Head) -> list[tuple[str, str]]:
    config = upgrade.config(FinetuneConfig, history.config)
    return [
        ("Task", f"{config.task.name} ({head.name})"),
        ("Texts", ", ".join(map(_code, head.text_columns))),
        ("Labels", ", ".join(map(_code, head.labels or filter(None, [head.label_column]))) or "none"),
        ("Steps", f"{history.step:,} of {config.train.steps:,}"),
        ("Batch", f"{config.train.batch_size:,} rows of at most {config.data.length} tokens"),
        ("Peak learning rate", f"{config.optimizer.learning_rate:g}"),
        ("Seed", str(config.seed)),
        ("Data", "; ".join(_code(part["name"]) for part in history.data)),
        ("Full config", "under `structxl` in `config.json`"),
    ]


def _scores(scores: Mapping[str, Any]) -> Iterable[tuple[str, ...]]:
    for measure in HELDOUT_SCORES:
        if scores.get(measure.key) is not None:
            score, baseline = (
                f"{scores[key]:.{measure.digits}f}" for key in (measure.key, measure.baseline_key)
            )
            count = f"{scores[measure.count_key]:,} {measure.counted}"
            yield f"{measure.title}, {measure.unit}", score, f"{baseline} ({measure.baseline})", count


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _code(text: object) -> str:
    """A user's name as a code span, so that nothing in it is read as markup."""
    line = " ".join(str(text).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"
