"""sentence-transformers' settings of a model. `prepare` reads them too, so this module needs no JAX."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from structxl_jax.errors import InputError, suggest
from structxl_jax.tasks.lexical import LexicalVectors

_DENSE_TENSORS = {"kernel": "linear.weight", "bias": "linear.bias"}
SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")
_DOCUMENT_NAMES = ("document", "passage", "corpus")
_LIKE_A_NAME = re.compile(r"\w+([.-]\w+)*", re.ASCII)


@dataclass(frozen=True)
class DenseLayer:
    tensors: dict[str, np.ndarray] = field(hash=False)  # linear.weight, and perhaps linear.bias
    activation: str  # the name of PyTorch's class

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, DenseLayer)
            and (self.activation, self.tensors.keys()) == (other.activation, other.tensors.keys())
            and all(np.array_equal(tensor, other.tensors[name]) for name, tensor in self.tensors.items())
        )


class Role(NamedTuple):
    """How queries, or documents, are read."""

    prompt: str
    length: int | None  # where a text is cut, or None to read it whole


@dataclass(frozen=True)
class Embedder:
    poolings: tuple[str, ...] = ("mean",)  # their vectors are joined
    pools_prompt: bool = True
    dense: tuple[DenseLayer, ...] = ()
    normalize: bool = False
    length: int | None = None  # where a text is cut
    lowercase: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)  # config_sentence_transformers.json
    query_length: int | None = None  # in the place of `length`
    document_length: int | None = None
    truncation_side: str = "right"  # "left" keeps a long text's end
    lexical: LexicalVectors | None = None  # of an adapted model
    refusal: str = ""  # why the model's vectors cannot be made. Its encoder still serves other tasks.

    def require_supported(self) -> None:
        if self.refusal:
            raise InputError(self.refusal)

    @property
    def similarity(self) -> str:
        return self.settings.get("similarity_fn_name") or "cosine"

    def with_cosine(self) -> "Embedder":
        """Its vectors have length 1, and are compared by cosine."""
        return replace(self, normalize=True, settings={**self.settings, "similarity_fn_name": "cosine"})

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
    def dense_params(self) -> dict[str, Any]:
        """Named and laid out as every other layer's weights, so that weight decay treats them alike."""
        return {
            str(number): {
                ours: layer.tensors[theirs].T.astype(np.float32)
                for ours, theirs in _DENSE_TENSORS.items()
                if theirs in layer.tensors
            }
            for number, layer in enumerate(self.dense)
        }

    def with_dense_params(self, params: Mapping[str, Any]) -> "Embedder":
        layers = (
            replace(
                layer,
                tensors={_DENSE_TENSORS[name]: array.T.copy() for name, array in params[str(n)].items()},
            )
            for n, layer in enumerate(self.dense)
        )
        return replace(self, dense=tuple(layers))

    @property
    def _prompts(self) -> dict[Any, str]:
        return {name: prompt or "" for name, prompt in (self.settings.get("prompts") or {}).items()}
