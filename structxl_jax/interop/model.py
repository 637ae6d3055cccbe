"""A loaded model: one value, whether it came from a run, a folder or the hub."""

import dataclasses
import functools
import hashlib
import json
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np

from structxl_jax.config.keys import flatten
from structxl_jax.config.schema import ModelConfig
from structxl_jax.data.labelled.splits import TEST_PREFIX
from structxl_jax.errors import InputError
from structxl_jax.interop.weight_files import Tensors
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.training import upgrade

logger = logging.getLogger(__name__)

# transformers' config of a family lacks those of these keys that its backbone does not use.
IDLE_KEYS = ("max_positions", "segment_types", "clamp_distance")
EXAMPLE_HASHES = "trained_rows.hashes"  # a file of a fine-tuning run, and of its export
HISTORY_KEY, HISTORY_VERSION = "structxl", 1  # in an export's config.json
THRESHOLDS = ("threshold", "no_answer_threshold")  # among the dev scores, and under `task`
_USUAL_LENGTH = 512  # of a released model that has no limit and names no length


@dataclass(frozen=True)
class History:
    """How StructXL trained a model. An export keeps it, so it holds no path."""

    step: int
    config: Mapping[str, Any]  # the run's, section by section
    data: list[dict[str, Any]]  # each store's name, fingerprint and weight
    heldout: Mapping[str, Any]  # the scores at this step; empty where it was not evaluated
    base_model: str | None = None  # the hub id or the folder's name that the run started from
    base_revision: str | None = None  # on the hub
    head: Mapping[str, Any] | None = None  # after fine-tuning: what `Head.to_json` gave
    base_length: int | None = None  # the trained length of the model that the run started from

    @property
    def dev(self) -> dict[str, Any]:
        """After fine-tuning: the scores on the set that picked the step and any threshold."""
        return {name: value for name, value in self.heldout.items() if not name.startswith(TEST_PREFIX)}

    @property
    def test(self) -> dict[str, Any]:
        """The scores on a set that picked nothing. Empty where the data had none."""
        named = (name for name in self.heldout if name.startswith(TEST_PREFIX))
        return {name.removeprefix(TEST_PREFIX): self.heldout[name] for name in named}


@dataclass(frozen=True)
class Shrinking:
    """How `shrink` made a model. An export keeps it, so it holds no path."""

    teacher: str  # its hub id, or its folder's name
    teacher_revision: str | None
    teacher_parameters: int
    teacher_layers: int
    teacher_pieces: int
    texts: int
    heldout_texts: int
    agreement_meaning: str
    agreement: float | None = None  # at this step, if it was evaluated
    step: int = 0


@dataclass(frozen=True, eq=False)
class LoadedModel:
    name: str  # as the user gave it
    config: ModelConfig
    tokenizer: Tokenizer
    params: dict[str, Any]  # `encoder` and the heads that it has, as NumPy arrays of the stored dtype
    revision: str | None = None  # the hub's commit
    history: History | None = None  # of a student: its teacher's, without the scores
    shrinking: Shrinking | None = None
    embedder: Embedder | None = None
    stated_length: int | None = None  # in a released model's files
    truncation_side: str = "right"  # of a released model's tokenizer
    score_activation: str | None = None  # what sentence-transformers' CrossEncoder applies
    example_hashes: bytes | None = None  # the file EXAMPLE_HASHES, if it has one
    # An export writes these back unchanged.
    unused_tensors: Tensors = field(default_factory=dict)
    redundant_tensors: Tensors = field(default_factory=dict)  # copies of tied weights, and index buffers
    source_config: Mapping[str, Any] = field(default_factory=dict)

    @property
    def public_name(self) -> str:
        """The hub id, or the folder's name without its path."""
        run_path, _, _ = self.name.partition("/checkpoints/")
        return self.name if self.revision else PurePath(os.path.abspath(run_path)).name  # noqa: PTH100

    @property
    def step(self) -> int | None:
        """Of the run that it comes from."""
        made = self.shrinking or self.history
        return made.step if made else None

    @property
    def parameter_count(self) -> int:
        dense = self.embedder.dense_params if self.embedder else {}
        lexical = [self.embedder.lexical.vector_KD] if self.embedder and self.embedder.lexical else []
        arrays = *flatten(self.params).values(), *flatten(dense).values(), *lexical
        return sum(array.size for array in arrays)

    def without_lexical_vectors(self) -> "LoadedModel":
        embedder = self.embedder and dataclasses.replace(self.embedder, lexical=None)
        return dataclasses.replace(self, embedder=embedder)

    def for_training(self) -> "LoadedModel":
        """Lexical vectors suit only the encoder that they were fitted to."""
        if not (self.embedder and self.embedder.lexical):
            return self
        logger.warning("training leaves out the lexical vectors of %s. Adapt the result again.", self.name)
        return self.without_lexical_vectors()

    @property
    def has_token_head(self) -> bool:
        return "token_head" in self.params

    @property
    def fills_masks(self) -> bool:
        """A model that was trained only by permutation has never read MASK among its tokens."""
        if not self.has_token_head or self.config.traits.released_permuted:
            return False
        objective = self.history.config.get("objective", {}) if self.history else {}
        return objective.get("tokens") != "permutation" or bool(objective.get("masked_share"))

    @property
    def vocab_size(self) -> int:
        """The embedding's rows, which may outnumber the tokenizer's pieces."""
        return len(self.params["encoder"]["token_embedding"])

    @property
    def trained_length(self) -> int:
        """The longest row that it has learned to read."""
        usual = _USUAL_LENGTH if self.config.traits.any_length else self.config.max_positions
        if not (history := self.history):
            return self.config.fitted_length(self.stated_length or usual)
        return max(
            history.config["data"]["length"], (history.base_length or usual) if history.base_model else 0
        )

    @property
    def sentence_classes(self) -> int:
        """0 where the model cannot tell how two sentences are related."""
        has_head = {"pooler", "sentence_head"} <= self.params.keys()
        return len(self.params["sentence_head"]["bias"]) if has_head else 0

    @functools.cached_property
    def fingerprint(self) -> str:
        """The same for a model that was moved, renamed or exported."""
        # Fingerprints are stored, so a key that came later counts only off the value that its absence means.
        added = upgrade.ADDED_MODEL_KEYS
        now, before = spelled_out(self.config), spelled_out(dataclasses.replace(self.config, **added))
        shape = {key: value for key, value in now.items() if key not in added or value != before[key]}
        digest = hashlib.sha256(json.dumps(shape, sort_keys=True).encode())
        for path, array in sorted(flatten(self.params).items()):
            digest.update(path.encode())
            digest.update(np.ascontiguousarray(array).view(np.uint8).data)
        return digest.hexdigest()[:32]

    def require_token_head(self, purpose: str) -> None:
        if not self.has_token_head:
            raise InputError(
                f"{self.name} has no token head, which {purpose} needs. Use a pretraining checkpoint, "
                f"or train a head with `structxl pretrain --init {self.name}`."
            )

    def require_tokenizer_of(self, store: object, tokenizer: Tokenizer, other_cure: str = "") -> None:
        if not self.tokenizer.gives_same_ids(tokenizer):
            difference = (
                "normalizers" if self.tokenizer.vocabulary == tokenizer.vocabulary else "vocabularies"
            )
            raise InputError(
                f"{store} was made with another tokenizer than {self.name}: their {difference} differ. "
                f"Prepare the text again with --tokenizer {self.name}{other_cure}."
            )


def spelled_out(config: ModelConfig) -> dict[str, Any]:
    return dataclasses.asdict(config) | {
        "inner_width": config.feed_forward_width,
        "family": config.family_name,
        "layer_pattern": config.layer_letters,
    }
