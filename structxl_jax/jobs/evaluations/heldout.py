"""`evaluate --config heldout`: any model's pretraining losses on held-out text."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from structxl_jax.config.keys import key_types
from structxl_jax.config.schema import PretrainConfig
from structxl_jax.config.unused_keys import refuse_unused_in_pretraining
from structxl_jax.data.mixture import WeightedStore
from structxl_jax.errors import InputError
from structxl_jax.inference.configs import heldout_config
from structxl_jax.inference.heldout import HeldoutScorer
from structxl_jax.interop.load import load_model
from structxl_jax.jobs.pretrain import build_task, starting_logits
from structxl_jax.training.devices.placement import Placement

_SECTIONS = ("heldout", "execution", "data", "objective")


def evaluate_heldout(
    name: str, sources: Sequence[WeightedStore], settings: Mapping[str, Any]
) -> dict[str, Any]:
    """`settings` are dotted keys, which take the place of those that the model was trained with."""
    for key in settings.keys() & key_types(PretrainConfig).keys():
        if key.partition(".")[0] not in _SECTIONS:
            raise InputError(
                f"config: {key} has no part in an evaluation. Set keys of {', '.join(_SECTIONS)}."
            )
    if not any(source.store.heldout.num_tokens for source in sources):
        raise InputError(
            f"{sources[0].store.path} has no held-out text. Prepare it again with a --heldout-share above 0."
        )
    model = load_model(name)
    model.require_tokenizer_of(sources[0].store.path, sources[0].store.tokenizer)
    model.require_token_head("a held-out loss")
    config = heldout_config(model, settings)
    refuse_unused_in_pretraining(settings, config, training=False)
    placement = Placement(config.execution)
    task = build_task(config, starting_logits(sources, model.vocab_size), placement.platform)
    modules = [
        "encoder",
        "token_head",
        *(["pooler", "sentence_head"] if config.objective.sentence_classes else []),
    ]
    params = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), {m: model.params[m] for m in modules})
    return {
        "step": model.step or 0,
        **HeldoutScorer(task, sources, placement)(params),
    }
