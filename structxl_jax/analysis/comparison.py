"""Several recipes at equal FLOPs, with equal tuning and several seeds, as one command that can be resumed."""

import dataclasses
import functools
import math
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from structxl_jax.analysis.config import ComparisonConfig
from structxl_jax.analysis.labelled import LabelledSet, open_labelled
from structxl_jax.analysis.probes import ProbeSet, probe, require_trained_positions
from structxl_jax.analysis.verdicts import verdicts
from structxl_jax.config import (
    PretrainConfig,
    build,
    dotted,
    flatten,
    may_change_on_resume,
    number_list,
    require,
)
from structxl_jax.data.lanes import WeightedStore
from structxl_jax.data.spreadsheets import spreadsheet_text
from structxl_jax.devices import hosts
from structxl_jax.errors import Diverged, InputError
from structxl_jax.experiment.pretraining import pretrain
from structxl_jax.interop.load import load_model
from structxl_jax.objectives.baselines import HELDOUT_SCORES
from structxl_jax.objectives.batches import training_batches
from structxl_jax.report.page import render
from structxl_jax.report.records import PROBE_SCORES, TELLING_PROBES, UNTRAINED, read_runs
from structxl_jax.runs.beginning import run_beginning
from structxl_jax.runs.journal import Journal, claim_journal, journal_beginning
from structxl_jax.settings import Beginning, Settings, Values
from structxl_jax.tasks.flops import flops_per_step
from structxl_jax.training.observer import NewObserver


@dataclasses.dataclass(frozen=True)
class Comparison:
    config: ComparisonConfig
    variants: dict[str, PretrainConfig]  # the first sets the FLOPs
    rates: list[float]
    now: Beginning  # all but the variants' own keys
    begun: Beginning | None

    @classmethod
    def load(cls, name: str, overrides: Mapping[str, Any], workdir: str | None = None) -> "Comparison":
        """An override of a pretraining key goes to every variant that does not set that key itself."""
        own = {key: value for key, value in overrides.items() if key.startswith(("compare.", "probes."))}
        shared = {key: value for key, value in overrides.items() if key not in own}
        settings = Settings.load(ComparisonConfig, "compare", name, own)
        recover = functools.partial(_recovered, _listed(settings), shared)
        if begun := journal_beginning(workdir, "compare", recover) if workdir else None:
            settings = settings.resuming(begun._replace(values=_keys_of("", begun.values)))
        listed, config = _listed(settings), settings.without(["variants"]).announced()
        variants, origins = {}, {}
        for entry in listed:
            label, recipe = entry["name"], _recipe(entry, shared)
            if begun and (keys := _keys_of(label, begun.values)):
                recipe = recipe.resuming(Beginning(keys.pop("recipe", None), keys))
            variants[label], origins[f"{label}'s recipe"] = recipe.announced(), recipe.origin
        for label, variant in variants.items():
            if not variant.model.traits.any_length:
                require_trained_positions(config.probes.length, variant.data.length, label)
        rates = number_list("compare.learning_rates", config.compare.learning_rates)
        for rate in rates:
            require(0 < rate < math.inf, f"compare.learning_rates holds {rate}. Give numbers above 0.")
        now = Beginning(settings.origin, dotted(config) | {"variants": listed} | origins)
        return cls(config, variants, rates, now, begun)

    def at_equal_flops(self, vocab_size: int) -> dict[str, PretrainConfig]:
        first = next(iter(self.variants.values()))
        budget = first.train.steps * flops_per_step(first, vocab_size)
        return {
            label: _with(config, {"train.steps": round(budget / flops_per_step(config, vocab_size))})
            for label, config in self.variants.items()
        }

    def run(
        self,
        sources: Sequence[WeightedStore],
        workdir: str,
        progress: NewObserver,
        labelled: Sequence[str] = (),
    ) -> dict[str, Any]:
        sets = [open_labelled(own, self.config.compare.finetune) for own in labelled]
        if len({own.title for own in sets}) < len(sets):
            raise InputError("--labelled: two sets have one file name. Rename one.")
        vocab_size = sources[0].store.tokenizer.size
        variants, examples = self.at_equal_flops(vocab_size), ProbeSet(sources[0].store, self.config.probes)
        for config in variants.values():
            training_batches(config, sources)  # refuses a store that is too small, before hours are spent
        keys = {k: v for label, own in variants.items() for k, v in dotted(own, f"{label}'s ").items()}
        identity = {key: value for key, value in keys.items() if _is_fixed(key.partition("'s ")[2])}
        identity |= dotted(self.config.probes, "probes.")
        identity |= {"--data": [[store.fingerprint, weight] for store, weight in sources]}
        now = self.now._replace(values={**self.now.values, **keys})
        with claim_journal(workdir, "compare", identity, now, self.begun) as journal:
            return self._run(journal, variants, sources, examples, sets, progress)

    def _run(
        self,
        journal: Journal,
        variants: Mapping[str, PretrainConfig],
        sources: Sequence[WeightedStore],
        examples: ProbeSet,
        sets: Sequence[LabelledSet],
        progress: NewObserver,
    ) -> dict[str, Any]:
        def trained(folder: str, config: PretrainConfig) -> dict[str, Any]:
            def train(run: str) -> dict[str, Any]:
                with progress() as observer:
                    scores = pretrain(config, sources, run, observer)
                return scores | probe(load_model(_last_step(run, scores)), examples)

            return {"run": folder} | journal.trial(folder, train, if_diverged={})

        def trial(label: str, rate: float, seed: int) -> dict[str, Any]:
            config = _with(variants[label], {"optimizer.learning_rate": rate, "seed": seed})
            return {"variant": label, "rate": rate, "seed": seed} | trained(
                f"{label}_rate{rate:g}_seed{seed}", config
            )

        def with_labelled(result: dict[str, Any]) -> dict[str, Any]:
            def scored(own: LabelledSet) -> float | None:
                model, name = _last_step(journal.path / result["run"], result), f"{result['run']}_{own.key}"
                return journal.trial(name, lambda run: {"score": own.score(model, run)}, {}).get("score")

            return result | {own.title: scored(own) for own in sets if "step" in result}

        def best_rate(label: str, config: PretrainConfig) -> float:
            rates = self.rates or [config.optimizer.learning_rate]
            # By the variant's own held-out loss: the probes that are compared take no part in the choice.
            return min(rates, key=lambda rate: trial(label, rate, config.seed).get("loss") or math.inf)

        rates = {label: best_rate(label, config) for label, config in variants.items()}
        if not any(own for name, own in journal.results.items() if not name.startswith(UNTRAINED)):
            raise Diverged(f"{journal.path}: every trial diverged. Give lower compare.learning_rates.")
        trials = [
            with_labelled(trial(label, rates[label], config.seed + repeat))
            for repeat in range(self.config.compare.seeds)
            for label, config in variants.items()
        ]
        untrained = with_labelled(
            trained(UNTRAINED, _with(next(iter(variants.values())), {"train.steps": 0}))
        )
        vocab_size, titles = sources[0].store.tokenizer.size, [own.title for own in sets]
        rows = [_summary(label, config, trials, vocab_size, titles) for label, config in variants.items()]
        compared = TELLING_PROBES | {title: title for title in titles}
        result: dict[str, Any] = {
            "variants": rows,
            "trials": trials,
            "untrained": untrained,
            "labelled": titles,
        }
        result["verdicts"] = list(verdicts(rows, untrained, compared))
        journal.write("results.csv", spreadsheet_text([list(rows[0]), *(list(row.values()) for row in rows)]))
        runs = [str(journal.path / own["run"]) for own in trials]
        journal.write("report.html", render(read_runs(runs), result) if hosts.is_first_host() else "")
        return result | {"report": str(journal.path / "report.html")}


def _last_step(run: epath.PathLike, scores: Mapping[str, Any]) -> str:
    """By name, since a trial whose loss has risen is scored like the others."""
    return f"{run}/checkpoints/{scores['step']}"


def _is_fixed(key: str) -> bool:
    """Seeds, rates and variants may be added later, since each trial has a folder of its own."""
    return key not in ("seed", "optimizer.learning_rate") and not may_change_on_resume(key)


def _keys_of(label: str, values: Values) -> dict[str, Any]:
    """A variant's keys among a journal's, or with no label the comparison's own."""
    parts = ((key.rpartition("'s "), value) for key, value in values.items())
    return {key: value for (owner, _, key), value in parts if owner == label}


def _recipe(variant: Values, shared: Values) -> Settings[PretrainConfig]:
    return Settings.load(PretrainConfig, "pretrain", variant["recipe"], {**shared, **variant["overrides"]})


def _recovered(listed: list[Values], shared: Values, identity: Values, folders: list[epath.Path]) -> Values:
    """The first release kept no list of variants, and only their trials have the rates and seeds."""
    values = {**identity, "compare.seeds": 3, "compare.learning_rates": ""}
    del values["--data"]
    labels = list(dict.fromkeys(key.partition("'s ")[0] for key in identity if "'s " in key))
    entries = {own["name"]: _as_begun(own, identity) for own in listed if own["name"] in labels}
    today = {label: dotted(PretrainConfig()) | _recipe(own, shared).values for label, own in entries.items()}
    trials = [(own.name.rpartition("_rate")[0], run_beginning(own, "pretrain")) for own in folders]
    for label in entries:
        # Its own first trial, or else that of a variant whose default for the key is the same today.
        for donor, trial in sorted(trials, key=lambda trial: trial[0] != label):
            for key, value in trial.values.items() if trial and donor in today else ():
                if not _is_fixed(key) and today[donor][key] == today[label][key]:
                    values.setdefault(f"{label}'s {key}", value)
    if len(entries) == len(labels):  # or else today's list is of another comparison
        values["variants"] = [entries[label] for label in labels]
    return values


def _as_begun(variant: Values, identity: Values) -> Values:
    begun = _keys_of(variant["name"], identity)
    return {**variant, "overrides": {key: begun.get(key, own) for key, own in variant["overrides"].items()}}


def _listed(settings: Settings[ComparisonConfig]) -> list[Values]:
    shape = '{"name": "short", "recipe": "xlnet:tiny", "overrides": {"data.length": 32}}'
    try:
        variants: list[Values] = [
            {
                "name": own["name"],
                "recipe": str(own["recipe"]),
                "overrides": flatten(own.get("overrides", {})),
            }
            for own in settings.values["variants"]
        ]
        labels = {own["name"] for own in variants if re.fullmatch(r"\w[\w.+-]*", own["name"])}
    except (AttributeError, KeyError, TypeError):
        raise InputError(
            f"--config {settings.name}: `variants` must be a list of dicts such as {shape}."
        ) from None
    if not variants or len(labels) < len(variants):
        raise InputError(
            f"--config {settings.name}: give one variant or more, each with a name of its own that is made "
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
    own = [trial for trial in trials if trial["variant"] == label]
    finished = [trial for trial in own if "step" in trial]
    row = {"variant": label, "steps": config.train.steps, "rate": own[0]["rate"], "seeds": len(finished)}
    row["flops"] = float(config.train.steps * flops_per_step(config, vocab_size))

    def values(key: str) -> list[float]:
        return [trial[key] for trial in finished if trial.get(key) is not None]

    baselines = {key: f"{key}_baseline" for key in PROBE_SCORES}
    baselines |= {score.key: score.baseline_key for score in HELDOUT_SCORES}
    for key in [*baselines, *titles]:
        row[key] = statistics.fmean(values(key)) if values(key) else None
        row[f"{key}_spread"] = statistics.stdev(values(key)) if len(values(key)) > 1 else None
    return row | {key: next(iter(values(key)), None) for key in baselines.values()}  # the same for any seed
