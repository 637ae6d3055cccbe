"""How a model makes one vector of a text. Training and inference both follow it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from structxl_jax.errors import InputError, suggest

# The weights of the positions `at` of a text, of which those from `first` up to `stop` are pooled.
POOLING_WEIGHTS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "mean": lambda at, first, stop: (at >= first) / (stop - first),
    "mean_sqrt_len_tokens": lambda at, first, stop: (at >= first) / (stop - first) ** 0.5,
    "weightedmean": lambda at, first, stop: (at + 1) / ((stop - first) * (first + stop + 1) / 2),
    "cls": lambda at, first, stop: at == first,
    "lasttoken": lambda at, first, stop: at == stop - 1,
}
_ACTIVATIONS = {"Identity": "identity", "Tanh": "tanh", "ReLU": "relu", "Sigmoid": "sigmoid"}  # in jax.nn
SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")
_DOCUMENT_NAMES = ("document", "passage", "corpus")
_LIKE_A_NAME = re.compile(r"\w+([.-]\w+)*", re.ASCII)


class DenseLayer(NamedTuple):
    tensors: dict[str, np.ndarray]  # linear.weight, and perhaps linear.bias
    activation: str  # the name of PyTorch's class

    def __call__(self, vector_BD: Any) -> Any:
        from jax import nn  # `prepare` reads a model's folder, and needs no JAX

        own = {name: tensor.astype(np.float32) for name, tensor in self.tensors.items()}
        outputs = vector_BD @ own["linear.weight"].T + own.get("linear.bias", 0)
        if self.activation == "GELU":
            return nn.gelu(outputs, approximate=False)
        return getattr(nn, _ACTIVATIONS[self.activation])(outputs)


class Role(NamedTuple):
    """How one kind of text is read."""

    prompt: str
    length: int | None  # where it is cut; None: nowhere


@dataclass(frozen=True)
class Embedder:
    poolings: tuple[str, ...] = ("mean",)  # their vectors are joined
    pools_prompt: bool = True
    dense: tuple[DenseLayer, ...] = ()
    normalize: bool = False
    length: int | None = None  # where a text is cut
    lowercase: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)  # of config_sentence_transformers.json
    query_length: int | None = None  # in the place of `length`
    document_length: int | None = None
    truncation_side: str = "right"  # "left" keeps a long text's end
    refusal: str = ""  # why the model's vectors cannot be made. Its encoder still serves other tasks.

    def require_known(self) -> None:
        if self.refusal:
            raise InputError(self.refusal)

    @property
    def similarity(self) -> str:
        return self.settings.get("similarity_fn_name") or "cosine"

    @property
    def truncate_dim(self) -> int | None:
        return self.settings.get("truncate_dim")

    @property
    def longest(self) -> int | None:
        return max(filter(None, (self.length, self.query_length, self.document_length)), default=None)

    @property
    def plain(self) -> Role:
        """For texts that are compared with their like."""
        return Role(self._prompts.get(self.settings.get("default_prompt_name"), ""), self.length)

    @property
    def queries(self) -> Role:
        return Role(self._prompts.get("query") or self.plain.prompt, self.query_length or self.length)

    @property
    def documents(self) -> Role:
        prompt = next(filter(None, map(self._prompts.get, _DOCUMENT_NAMES)), self.plain.prompt)
        return Role(prompt, self.document_length or self.length)

    def role(self, prompt: str | None) -> Role:
        """From a prompt's name or its text. None stands for documents."""
        if prompt is None:
            return self.documents
        if not isinstance(prompt, str):
            raise InputError(f"prompt is {prompt!r:.40}. Give a prompt's name or its text.")
        roles = {"query": self.queries} | dict.fromkeys(_DOCUMENT_NAMES, self.documents)
        if prompt in roles:
            return roles[prompt]._replace(prompt=self._prompts.get(prompt) or roles[prompt].prompt)
        if prompt not in self._prompts and _LIKE_A_NAME.fullmatch(prompt):
            raise InputError(
                f'the model has no prompt named "{prompt}". '
                f"{suggest(prompt, {'query', 'document', *self._prompts})} "
                "To put that word before each text, end it with a space."
            )
        return Role(self._prompts.get(prompt, prompt), self.length)

    def prepared(self, prompt: str, text: str) -> str:
        return (prompt + text).lower() if self.lowercase else prompt + text

    def cut(self, sequence: Any, room: int) -> Any:
        """The tokens that are kept of a long text."""
        return sequence[max(0, len(sequence) - room) :] if self.truncation_side == "left" else sequence[:room]

    @property
    def _prompts(self) -> dict[Any, str]:
        return {name: own or "" for name, own in (self.settings.get("prompts") or {}).items()}
