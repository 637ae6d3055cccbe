"""`compare`: several recipes at equal FLOPs, with equal tuning and several seeds. It can be resumed."""

import dataclasses
import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from etils import epath

from structxl_jax.config.keys import Values, build, dotted, flatten, number_list, require
from structxl_jax.config.resolve import ConfigSource, StoredConfig, kept_values, resolve
from structxl_jax.config.schema import ComparisonConfig, PretrainConfig, may_change_on_resume
from structxl_jax.config_files import read_config
from structxl_jax.data.mixture import WeightedStore, open_sources
from structxl_jax.data.objectives.baselines import HELDOUT_SCORES
from structxl_jax.data.objectives.batches import training_batches
from structxl_jax.errors import InputError
from structxl_jax.interop.load import load_model
from structxl_jax.jobs.arguments import Name, Overrides, Result, as_keys, as_name, as_names
from structxl_jax.jobs.evaluations.labelled import LabelledSet, open_sets
from structxl_jax.jobs.evaluations.probes import ProbeSet, probe, require_trained_positions
from structxl_jax.jobs.evaluations.statistics import verdicts
from structxl_jax.jobs.messages import messages
from structxl_jax.jobs.pretrain import train
from structxl_jax.jobs.progress import training_progress
from structxl_jax.jobs.reports.page import render
from structxl_jax.jobs.reports.records import PROBE_SCORES, TELLING_PROBES, UNTRAINED, read_runs
from structxl_jax.jobs.trials import Trial, Trials, claim_trials, stored_trials_config
from structxl_jax.tasks.flops import flops_per_step
from structxl_jax.training import upgrade
from structxl_jax.training.devices import hosts


@messages()
def compare(
    config: Name,
    data: Name | Iterable[Name],
    workdir: Name,
    *,
    labelled: Iterable[str] = (),
    overrides: Overrides = None,
) -> Result:
    """Pretrains each variant of `config` with the first one's FLOPs, and probes the models.

    Args:
        config: a comparison with its size, such as `recipes:tiny`, or a config file.
        data: a token store or several, each as `STORE` or `STORE:WEIGHT`.
        labelled: sets that every trial is scored on too, each as `TASK=PATH`.
        overrides: config keys. One of pretraining goes to every variant that does not set it itself.
    """
    workdir = as_name("workdir", workdir)
    comparison = Comparison.load(as_name("config", config), as_keys(overrides), workdir)
    stores = open_sources(as_names("data", data))
    hosts.start_jax()
    sets = open_sets(labelled, comparison.config.compare.finetune)
    variants = comparison.at_equal_flops(stores[0].store.tokenizer.size)
    probes = ProbeSet(stores[0].store, comparison.config.probes)
    for variant in variants.values():
        training_batches(variant, stores)  # refuses a store that is too small, before hours are spent
    keys = {k: v for label, variant in variants.items() for k, v in dotted(variant, f"{label}'s ").items()}
    identity = {key: value for key, value in keys.items() if _is_fixed(key.partition("'s ")[2])}
    identity |= dotted(comparison.config.probes, "probes.")
    identity |= {"--data": [[store.fingerprint, weight] for store, weight in stores]}
    to_store = comparison.to_store._replace(values={**comparison.to_store.values, **keys})
    with claim_trials(workdir, "compare", identity, to_store, comparison.stored) as trials:
        return _search(trials, comparison, variants, stores, probes, sets)


@dataclasses.dataclass(frozen=True)
class Comparison:
    config: ComparisonConfig
    variants: dict[str, PretrainConfig]  # the first sets the FLOPs
    rates: list[float]
    to_store: StoredConfig  # all but the variants' keys
    stored: StoredConfig | None

    @classmethod
    def load(cls, name: str, overrides: Values, workdir: str | None = None) -> "Comparison":
        shared = {
            key: value for key, value in overrides.items() if not key.startswith(("compare.", "probes."))
        }
        source = read_config(
            ComparisonConfig, "compare", name, {k: overrides[k] for k in overrides.keys() - shared}
        )

        def recover(identity: Values, trials: list[tuple[str, Values]]) -> Values:
            listed = _variants(source.values, name)
            today = {
                entry["name"]: dotted(PretrainConfig()) | dict(_source(entry, shared).values)
                for entry in listed
            }
            return upgrade.comparison_config(listed, today, identity, trials)

        stored = stored_trials_config(workdir, "compare", source, recover) if workdir else None
        kept = _keys_of("", kept_values(source, stored))
        listed = _variants({**source.values, **kept, **source.given}, name)
        kept.pop("variants", None)
        config = resolve(source.without(["variants"]), StoredConfig(source.recipe, kept), announce=True)
        variants, recipes = {}, {}
        for entry in listed:
            label, variant = entry["name"], _source(entry, shared)
            variants[label] = resolve(variant, _stored_variant(label, variant, stored), announce=True)
            recipes[f"{label}'s recipe"] = variant.recipe
            if not variants[label].model.traits.any_length:
                require_trained_positions(config.probes.length, variants[label].data.length, label)
        rates = number_list("compare.learning_rates", config.compare.learning_rates)
        for rate in rates:
            require(0 < rate < math.inf, f"compare.learning_rates holds {rate}. Give numbers above 0.")
        to_store = StoredConfig(source.recipe, dotted(config) | {"variants": listed} | recipes)
        return cls(config, variants, rates, to_store, stored)

    def at_equal_flops(self, vocab_size: int) -> dict[str, PretrainConfig]:
        first = next(iter(self.variants.values()))
        budget = first.train.steps * flops_per_step(first, vocab_size)
        return {
            label: _with(config, {"train.steps": round(budget / flops_per_step(config, vocab_size))})
            for label, config in self.variants.items()
        }


def _search(
    trials: Trials,
    comparison: Comparison,
    variants: Mapping[str, PretrainConfig],
    stores: Sequence[WeightedStore],
    probes: ProbeSet,
    sets: Sequence[LabelledSet],
) -> Result:
    def pretrained(folder: str, config: PretrainConfig) -> Trial:
        def scores(run: str) -> Trial:
            with training_progress() as observer:
                heldout = train(config, stores, run, observer)
            return heldout | probe(load_model(_last_step(run, heldout)), probes)

        return {"run": folder} | trials.run(folder, scores, if_diverged={})

    def trial(point: tuple[str, float], repeat: int) -> Trial:
        label, rate = point
        seed = variants[label].seed + repeat
        config = _with(variants[label], {"optimizer.learning_rate": rate, "seed": seed})
        return {"variant": label, "rate": rate, "seed": seed} | pretrained(
            f"{label}_rate{rate:g}_seed{seed}", config
        )

    def with_labelled(result: Trial) -> Trial:
        def scored(examples: LabelledSet) -> float | None:
            model, name = _last_step(trials.path / result["run"], result), f"{result['run']}_{examples.key}"
            return trials.run(name, lambda run: {"score": examples.score(model, run)}, {}).get("score")

        return result | {examples.title: scored(examples) for examples in sets if "step" in result}

    def merit(result: Trial) -> float | None:
        """The variant's held-out loss: the probes that are compared take no part in the choice of a rate."""
        return -result["loss"] if result.get("loss") else None

    grids = [
        [(label, rate) for rate in comparison.rates or [config.optimizer.learning_rate]]
        for label, config in variants.items()
    ]
    _, repeats = trials.search(grids, comparison.config.compare.seeds, trial, merit)
    repeats = [with_labelled(result) for result in repeats]
    untrained = with_labelled(pretrained(UNTRAINED, _with(next(iter(variants.values())), {"train.steps": 0})))
    vocab_size, titles = stores[0].store.tokenizer.size, [examples.title for examples in sets]
    summary = [_summary(label, config, repeats, vocab_size, titles) for label, config in variants.items()]
    result: Result = {"variants": summary, "trials": repeats, "untrained": untrained, "labelled": titles}
    result["verdicts"] = list(
        verdicts(summary, untrained, TELLING_PROBES | {title: title for title in titles})
    )
    trials.write_results(summary)
    runs = [str(trials.path / done["run"]) for done in repeats]
    trials.write("report.html", render(read_runs(runs), result) if hosts.is_first_host() else "")
    return result | {"report": str(trials.path / "report.html")}


def _last_step(run: epath.PathLike, scores: Mapping[str, Any]) -> str:
    """By name, since a trial whose loss has risen is scored like the others."""
    return f"{run}/checkpoints/{scores['step']}"


def _is_fixed(key: str) -> bool:
    """Seeds, rates and variants may be added later, since each trial has a folder of its own."""
    return key not in ("seed", "optimizer.learning_rate") and not may_change_on_resume(key)


def _keys_of(label: str, values: Values) -> dict[str, Any]:
    """A variant's keys among the stored ones, or with no label the comparison's."""
    parts = ((key.rpartition("'s "), value) for key, value in values.items())
    return {key: value for (owner, _, key), value in parts if owner == label}


def _source(variant: Values, shared: Values) -> ConfigSource[PretrainConfig]:
    return read_config(PretrainConfig, "pretrain", variant["recipe"], {**shared, **variant["overrides"]})


def _stored_variant(
    label: str, source: ConfigSource[PretrainConfig], stored: StoredConfig | None
) -> StoredConfig | None:
    if not stored or not (keys := _keys_of(label, stored.values)):
        return None
    recipe = upgrade.recipe_name(keys.pop("recipe", None), keys, source)
    return StoredConfig(recipe, upgrade.config_values(PretrainConfig, keys))


def _variants(values: Values, config_name: str) -> list[Values]:
    shape = '{"name": "short", "recipe": "xlnet:tiny", "overrides": {"data.length": 32}}'
    try:
        variants: list[Values] = [
            {
                "name": entry["name"],
                "recipe": str(entry["recipe"]),
                "overrides": flatten(entry.get("overrides", {})),
            }
            for entry in values["variants"]
        ]
        labels = {entry["name"] for entry in variants if re.fullmatch(r"\w[\w.+-]*", entry["name"])}
    except (AttributeError, KeyError, TypeError):
        raise InputError(
            f"--config {config_name}: `variants` must be a list of dicts such as {shape}."
        ) from None
    if not variants or len(labels) < len(variants):
        raise InputError(
            f"--config {config_name}: give one variant or more, each with a name of its own that is made "
            "of letters, digits, _ and -."
        )
    return variants


def _with(config: PretrainConfig, keys: Mapping[str, Any]) -> PretrainConfig:
    return build(PretrainConfig, dotted(config) | dict(keys))


def _summary(
    label: str,
    config: PretrainConfig,
    trials: Sequence[Mapping[str, Any]],
    vocab_size: int,
    titles: Sequence[str],
) -> dict[str, Any]:
    """Each score's mean and standard deviation over the seeds that did not diverge."""
    repeats = [trial for trial in trials if trial["variant"] == label]
    finished = [trial for trial in repeats if "step" in trial]
    summary = {
        "variant": label,
        "steps": config.train.steps,
        "rate": repeats[0]["rate"],
        "seeds": len(finished),
    }
    summary["flops"] = float(config.train.steps * flops_per_step(config, vocab_size))

    def values(key: str) -> list[float]:
        return [trial[key] for trial in finished if trial.get(key) is not None]

    baselines = {key: f"{key}_baseline" for key in PROBE_SCORES}
    baselines |= {score.key: score.baseline_key for score in HELDOUT_SCORES}
    for key in [*baselines, *titles]:
        summary[key] = statistics.fmean(values(key)) if values(key) else None
        summary[f"{key}_spread"] = statistics.stdev(values(key)) if len(values(key)) > 1 else None
    # The same for any seed.
    return summary | {key: next(iter(values(key)), None) for key in baselines.values()}
