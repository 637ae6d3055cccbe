"""Fills in what the folders and exports of earlier releases lack. Other modules only ask this one.

It also means that the defaults in config/schema.py are free to change.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, TypeVar

import numpy as np

from structxl_jax.config.keys import Values, build, flatten, key_types
from structxl_jax.config.resolve import ConfigSource
from structxl_jax.config.schema import FinetuneConfig, ModelConfig, may_change_on_resume
from structxl_jax.data.labelled.examples import Example, Examples
from structxl_jax.data.labelled.schema import Schema
from structxl_jax.data.labelled.seen import SeenExamples, where
from structxl_jax.data.labelled.splits import files_of

Config = TypeVar("Config")

# Each key that came after the first release, with the value that a config without it stands for.
ADDED_MODEL_KEYS: dict[str, Any] = {
    "family": "",
    "pooling": "cls",
    "pooler_activation": "tanh",
    "first_position": 0,
    "distance_buckets": 0,
    "layer_pattern": "GLL",
    "local_reach": 64,
    "rotary_base": 160_000.0,
    "local_rotary_base": 10_000.0,
}
_ADDED_KEYS = flatten(
    {
        "model": ADDED_MODEL_KEYS,
        "data": {
            "packed": False,
            "ignore_columns": "",
            "label_names": "",
            "label_separator": "",
            "tag_scheme": "auto",
            "span_units": "auto",
            "span_ends": "exclusive",
            "split_words": False,
            "format": "auto",
            "skip_bad_records": False,
            "keep_seen": False,
            "folds": 0,
            "token_dropout": 0.0,
        },
        "objective": {
            "masked_share": 0.0,
            "last_targets_share": 1.0,
            "word_order_layer": 0,
            "word_order_until": 1.0,
        },
        "task": {
            "head": "fresh",
            "new_head": "random",
            "learn_names": False,
            "calibrate": False,
            "abstain_below": 0.0,
            "best_by": "",
            "class_weights": "",
            "threshold": 0.5,
            "fit_threshold": False,
            "threshold_slack": 0.0,
            "top": 0,
            "scale": 20.0,
            "negatives": 0,
            "mined_negatives": 0,
            "train_dense": False,
        },
        "optimizer": {
            "name": "adamw",
            "momentum": 0.95,
            "schedule": "linear",
            "cooldown_share": 0.2,
            "frozen_layers": 0,
        },
        "new_weights": {"rate_factor": 1.0, "alone_share": 0.0},
        "train": {"stall_minutes": 60.0, "fit_to_data": False, "report_to": ""},
        "execution": {"deterministic": False, "fit": False},
    }
)
_REPLACED_VALUES = {"execution.kernel": ("pallas", "plain")}
# The first release recorded no recipe's name. These keys and sizes tell its recipes apart.
_RECIPE_KEYS = (
    "model.backbone",
    "objective.tokens",
    "objective.word_order",
    "objective.sentence",
    "task.name",
)
_FIRST_SIZES = {"tiny": (2, 128, 2), "small": (4, 256, 4), "base": (12, 768, 12), "large": (24, 1024, 16)}
FIRST_DEMO_RECIPE = "structxl:tiny"


def config_values(schema: type, stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config by dotted key, with the keys that are newer than it."""
    added = {key: value for key, value in _ADDED_KEYS.items() if key in key_types(schema)}
    values = added | flatten(stored)
    return values | {key: new for key, (old, new) in _REPLACED_VALUES.items() if values.get(key) == old}


def config(schema: type[Config], stored: Mapping[str, Any]) -> Config:
    return build(schema, config_values(schema, stored))


def model_config(stored: Mapping[str, Any]) -> ModelConfig:
    return build(ModelConfig, ADDED_MODEL_KEYS | dict(stored))


def splits_by_exact_text(stored: Mapping[str, Any]) -> bool:
    """Whether a fine-tuning run made its dev set by exact texts, and scores all of a given one."""
    return "keep_seen" not in stored["data"]


def exact_text_split(examples: Examples, schema: Schema, share: float) -> tuple[Examples, Examples]:
    """The training and the dev part of such a run. It resumes with them, so this cannot change."""

    def unit(example: Example) -> bytes:
        texts = schema.split_keys(example)[:1] or example.texts
        return hashlib.sha256("\0".join(texts).encode()).digest()

    units = [unit(row) for row in examples.rows]
    strata: dict[str, list[bytes]] = {}
    for key, row in sorted(dict(zip(units, examples.rows, strict=True)).items()):
        strata.setdefault(schema.stratum(row), []).append(key)
    held = {
        key
        for keys in strata.values()
        for key in keys[: min(max(1, round(share * len(keys))), len(keys) - 1)]
    }
    is_dev_N = np.array([key in held for key in units])
    return where(examples, ~is_dev_N), where(examples, is_dev_N)


def shard_that_was_read(name: str, stored_paths: Sequence[str]) -> str:
    """Such a run read only one of a set's shards, and resumes with that."""
    stored_names = {PurePath(path).name for path in stored_paths}
    return next((file for file in files_of(name) if PurePath(file).name in stored_names), name)


def seen_examples(
    stored: Mapping[str, Any], fingerprints: Sequence[str], schema: Schema, examples: Examples
) -> SeenExamples | None:
    """What a model that keeps no hashes was trained on. None unless `examples` is exactly one of its sets."""
    training, *dev = fingerprints
    if (fingerprint := examples.fingerprint) != training:
        return SeenExamples.of(schema, (), examples.rows) if fingerprint in dev else None
    if dev or not splits_by_exact_text(stored):
        return SeenExamples.of(schema, examples.rows)
    train, held = exact_text_split(examples, schema, stored["data"]["dev_share"])
    return SeenExamples.of(schema, train.rows, held.rows)


def recipe_name(
    recorded: str | None, stored: Values, source: ConfigSource[Any], has_init: bool = False
) -> str:
    """The recipe that a folder began with. One that names none has `source`'s, if their values agree."""
    if recorded is not None:
        return recorded
    signs = {key: value for key, value in source.values.items() if key in _RECIPE_KEYS}
    if not has_init:  # or else the size is a checkpoint's
        size = _FIRST_SIZES.get(source.recipe.rpartition(":")[2], ())
        signs |= dict(zip(("model.layers", "model.width", "model.heads"), size, strict=False))
    # A file's changes are told from today's defaults, so it may have changed a first default to today's.
    from_file = source.values if source.is_file else {}
    agrees = all(
        key in source.given or stored.get(key, value) in (value, from_file.get(key))
        for key, value in signs.items()
    )
    return source.recipe if agrees else "unknown"


def sweep_config(identity: Values, trials: Iterable[tuple[str, Values]]) -> Values:
    """For a sweep.json with no config. Its identity is from before the model was known, unlike a trial."""
    for _, trial in trials:
        grid = identity["the grid"]
        axes = {"batch_sizes": "batch", "learning_rates": "rate", "epochs": "epochs", "dropouts": "dropout"}
        sweep = {
            key: ",".join(dict.fromkeys(str(point[name]) for point in grid)) for key, name in axes.items()
        }
        # A trial has counted out its steps and evaluations for its own batch size and epochs.
        shared = {"train.steps": identity["train.steps"], "train.eval_every": 0, "seed": identity["seed"]}
        return config_values(FinetuneConfig, trial) | shared | flatten(sweep | {"seeds": 5}, "sweep.")
    return {}


def comparison_config(
    variants: Sequence[Values],
    requested: Mapping[str, Values],
    identity: Values,
    trials: Iterable[tuple[str, Values]],
) -> Values:
    """For a compare.json with no config. It lists no variants, and only its trials have rates and seeds.

    `variants` is today's list, and `requested` each one's values today.
    """
    values = {**identity, "compare.seeds": 3, "compare.learning_rates": ""}
    del values["--data"]
    labels = list(dict.fromkeys(key.partition("'s ")[0] for key in identity if "'s " in key))
    begun = {}
    for variant in variants:
        if (label := variant["name"]) in labels:
            overrides = {
                key: identity.get(f"{label}'s {key}", new) for key, new in variant["overrides"].items()
            }
            begun[label] = {**variant, "overrides": overrides}
    by_variant = [(folder.rpartition("_rate")[0], trial) for folder, trial in trials]
    for label in begun:
        # Its own first trial, or else that of a variant whose default for the key is the same today.
        for donor, trial in sorted(by_variant, key=lambda pair: pair[0] != label):
            for key, value in trial.items() if donor in begun else ():
                is_unrecorded = key in ("seed", "optimizer.learning_rate") or may_change_on_resume(key)
                if is_unrecorded and requested[donor][key] == requested[label][key]:
                    values.setdefault(f"{label}'s {key}", value)
    if len(begun) == len(labels):  # or else today's list is of another comparison
        values["variants"] = [begun[label] for label in labels]
    return values
