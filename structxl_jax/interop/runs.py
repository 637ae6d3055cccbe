"""A run directory as a model."""

import logging
from typing import Any

from etils import epath

from structxl_jax.config.schema import ModelConfig
from structxl_jax.data.labelled.examples import Head
from structxl_jax.data.labelled.splits import TEST_PREFIX
from structxl_jax.errors import InputError
from structxl_jax.interop.embedder import embedder_files, read_embedder
from structxl_jax.interop.folder import ModelFolder
from structxl_jax.interop.model import EXAMPLE_HASHES, History, LoadedModel, Shrinking
from structxl_jax.interop.student import INHERITED_FACT, SHRINKING_FACT, inherited_fields
from structxl_jax.models.pooling import DENSE
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.registry import TASKS
from structxl_jax.tasks.sets import StoredSets
from structxl_jax.training import upgrade
from structxl_jax.training.runs.checkpoint_folder import BEST
from structxl_jax.training.runs.health import divergence
from structxl_jax.training.runs.logs import METRICS, heldout_scores, read_lines, without_tables
from structxl_jax.training.runs.run import Run
from structxl_jax.training.runs.stored_config import FORMAT_VERSION, peek
from structxl_jax.training.upgrade import splits_by_exact_text

logger = logging.getLogger(__name__)

INIT_FACT = "init"  # among a run's facts: the model that it started from
HEAD_FACT = "head"  # of a fine-tuning run: what its outputs mean
EPOCH_FACT = "steps_per_epoch"
EMBEDDER = "embedder"  # the folder in which a run keeps its sentence-transformers files
TEST_SCORES = "test_scores.json"


def load_run(name: str, path: epath.Path, step: int | None) -> LoadedModel:
    run = Run(path)
    is_named, (step, params) = step is not None, run.params(step)
    if not is_named:
        refuse_diverged(name, run, step)
        _warn_if_unfinished(name, run, step)
    config = upgrade.model_config(run.config_values["model"])
    hashes = (path / EXAMPLE_HASHES).read_bytes() if (path / EXAMPLE_HASHES).exists() else None
    if SHRINKING_FACT in run.facts:
        scored = {"step": step, "agreement": _scores_at(run, step).get("agreement")}
        return LoadedModel(
            name,
            config,
            run.tokenizer(),
            dict(params),
            shrinking=Shrinking(**run.facts[SHRINKING_FACT] | scored),
            embedder=embedder_of_run(name, path, config),
            example_hashes=hashes,
            **inherited_fields(run.facts[INHERITED_FACT]),
        )
    base = run.facts.get(INIT_FACT, {"name": None, "revision": None})
    score_activation, heldout = None, _scores_at(run, step)
    if head := run.facts.get(HEAD_FACT):
        trained = Head.from_json(head)
        params, finished = TASKS[trained.name].finished(params, trained, heldout)
        score_activation = base.get("score_activation") if TASKS[trained.name].predicts_one_number else None
        head = head | {"mean": finished.mean, "scale": finished.scale}
    is_folder = base["name"] and not base["revision"]
    history = History(
        step,
        run.config_values,
        data=[
            {"name": epath.Path(s.path).name, "fingerprint": s.fingerprint, "weight": s.weight}
            for s in run.sources
        ],
        heldout=heldout,
        base_model=epath.Path(base["name"]).name if is_folder else base["name"],
        base_revision=base["revision"],
        head=head,
        base_length=base.get("trained_length"),
    )
    params, embedder = dict(params), embedder_of_run(name, path, config) if head else None
    if embedder and DENSE in params:
        embedder = embedder.with_dense_params(params.pop(DENSE))
    return LoadedModel(
        name,
        config,
        run.tokenizer(),
        params,
        history=history,
        embedder=embedder,
        score_activation=score_activation,
        example_hashes=hashes,
    )


def refuse_diverged(name: str, run: Run, step: int) -> None:
    """Fine-tuning needs no such check, as its model is the step that scored best."""
    lines = read_lines(run.path / METRICS) if run.kind == "pretrain" else []
    if not (cause := divergence(lines, step)):
        return
    sound = [
        earlier for earlier in run.checkpoints.steps() if earlier < step and not divergence(lines, earlier)
    ]
    checkpoints = f"{name.rstrip('/')}/checkpoints"
    cure = (
        f"Give {checkpoints}/{sound[-1]}, from before that" if sound else "Train with a lower learning rate"
    )
    raise InputError(
        f"{name} had diverged by step {step:,}, its newest: {cause}. {cure}, or give {checkpoints}/{step} "
        "to use it all the same."
    )


def _warn_if_unfinished(name: str, run: Run, step: int) -> None:
    newest, steps = run.checkpoints.steps()[-1], run.config_values["train"]["steps"]
    if newest < steps:
        best = f", its best checkpoint up to step {newest:,}" * (step < newest)
        logger.warning("%s is unfinished: this is step %s of %s%s.", name, f"{step:,}", f"{steps:,}", best)


def stored_sets(run: Run) -> StoredSets | None:
    """None for a run of another command."""
    if HEAD_FACT not in run.facts:
        return None
    head, paths = Head.from_json(run.facts[HEAD_FACT]), [source.path for source in run.sources]
    config = run.config_values
    return StoredSets(
        config["task"]["name"], head, run.sources[0].fingerprint, paths, splits_by_exact_text(config)
    )


def stored_test(path: epath.Path) -> dict[str, Any]:
    return peek(path / TEST_SCORES, FORMAT_VERSION)


def kept_embedder(embedder: Embedder | None, config: ModelConfig) -> dict[str, bytes]:
    """Its files, by their paths in a run."""
    files = embedder_files(embedder, config.width) if embedder else {}
    return {f"{EMBEDDER}/{name}": content for name, content in files.items()}


def embedder_of_run(name: str, path: epath.Path, config: ModelConfig) -> Embedder | None:
    return read_embedder(ModelFolder(name, path / EMBEDDER), config.max_positions)


def _scores_at(run: Run, step: int) -> dict[str, Any]:
    best, test = run.checkpoints.record(step)["notes"].get(BEST, {}), stored_test(run.path)
    if best.get("step") == step:  # it keeps its own scores, so its calibration does not depend on the log
        heldout = {name: value for name, value in without_tables(best).items() if name != "step"}
    else:
        lines = reversed(read_lines(run.path / METRICS))
        heldout = next((heldout_scores(line) for line in lines if line["step"] == step), {})
    tested = test.get("scores", {}) if test.get("step") == step else {}
    return heldout | {TEST_PREFIX + name: value for name, value in tested.items()}
