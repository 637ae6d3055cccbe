"""A model applied to texts: vectors, token states, pseudo-log-likelihoods and predictions."""

import dataclasses
import functools
import logging
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from structxl_jax.config.model_defaults import warn_of_untrained_length
from structxl_jax.errors import InputError
from structxl_jax.inference import windows
from structxl_jax.inference.configs import tuned_config
from structxl_jax.inference.passes import RowReader
from structxl_jax.inference.pooling import overruled, vectors_of
from structxl_jax.inference.texts import (
    checked_examples,
    checked_text,
    checked_texts,
    first_ids,
    token_blocks,
    whole_ids,
)
from structxl_jax.inference.tuned_model import TunedModel
from structxl_jax.inference.windows import MARKERS, Window
from structxl_jax.interop.model import LoadedModel
from structxl_jax.models.memory import Memory
from structxl_jax.tasks.embedder import Embedder, Role
from structxl_jax.training.devices.placement import Placement

logger = logging.getLogger(__name__)

_DTYPES = ("auto", "float32", "bfloat16")
_CUT = "The rest of each is left out, as in sentence-transformers."
_IN_PARTS = "Each was read whole, but in parts that do not see one another."


class TextEncoder:
    """Made by `structxl_jax.load`. A text's result does not depend on the texts that come with it."""

    def __init__(
        self,
        model: LoadedModel,
        window: int | None,
        memory: int | None,
        dtype: str,
        placement: Placement | None = None,
    ) -> None:
        self._config, self._template = model.config, model.tokenizer.template_for(model.config)
        self._window, self._memory_length = _checked_lengths(model, window, memory)
        if dtype not in _DTYPES:
            raise InputError(f"dtype is {dtype!r}. Choose from: {', '.join(_DTYPES)}.")
        self._reader = RowReader(model, dtype, self._window, placement)
        # The same model without the host's copy of the weights.
        self._model = dataclasses.replace(
            model, params=self._reader.params, unused_tensors={}, redundant_tensors={}
        )
        self._dtype, self._window_is_given = dtype, window is not None

    def tokens(self, texts: Iterable[str]) -> list[list[str]]:
        """Each text's pieces, with SEP and CLS: one for each row of its `states`."""
        tokenizer = self._model.tokenizer
        return [
            tokenizer.pieces(self._template.lay_out([ids], tokenizer.special).token_L)
            for ids in whole_ids(checked_texts(texts), tokenizer)
        ]

    def embed(
        self,
        texts: Iterable[str],
        *,
        pooling: str | None = None,
        normalize: bool | None = None,
        prompt: str | None = None,
    ) -> np.ndarray:
        """One vector a text: as a sentence-transformers folder says, and otherwise the mean of its `states`.

        Args:
            pooling: mean, cls, max, lasttoken, weightedmean or mean_sqrt_len_tokens.
            normalize: whether the vectors have length 1.
            prompt: `query`, `document` (the default), the name of another of the folder's prompts, or a
                text to put before each text.
        """
        listed = list(checked_texts(texts))  # so that a wrong one is refused before any work
        blocks = self.embed_blocks(listed, pooling=pooling, normalize=normalize, prompt=prompt)
        return np.concatenate(list(blocks))

    def embed_blocks(
        self,
        texts: Iterable[str],
        *,
        pooling: str | None = None,
        normalize: bool | None = None,
        prompt: str | Role | None = None,
    ) -> Iterator[np.ndarray]:
        """As `embed`, a block of texts at a time, so that memory stays flat."""
        embedder = overruled(self._model.embedder or Embedder(), pooling, normalize, self._template)
        role = prompt if isinstance(prompt, Role) else embedder.role(prompt)
        checked_text(role.prompt, "prompt")
        return self._vector_blocks(checked_texts(texts), embedder, role)

    def _vector_blocks(self, texts: Iterable[str], embedder: Embedder, role: Role) -> Iterator[np.ndarray]:
        tokenizer, width, too_long = self._model.tokenizer, self._config.width, _TooLong()
        prepared = (embedder.prepared(role.prompt, text) for text in texts)
        length = min(role.length, self._window) if role.length and not self._window_is_given else self._window
        room = length - MARKERS
        first = done = 0
        if role.prompt and not embedder.pools_prompt:
            first = min(len(self.tokens([embedder.prepared(role.prompt, "")])[0]), length) - 1

        def on_parts(text: int) -> None:
            too_long.add(done + text)

        def cut_ids() -> Iterator[np.ndarray]:
            # A text's last pieces may depend on all that comes before them.
            keeps_end = embedder.truncation_side == "left"
            found = whole_ids(prepared, tokenizer) if keeps_end else first_ids(prepared, tokenizer, room + 1)
            for text, ids in enumerate(found):
                if len(ids) > room:
                    too_long.add(text)
                yield embedder.cut(ids, room).copy()  # a view would keep the rest alive

        for block in token_blocks(cut_ids() if role.length else whole_ids(prepared, tokenizer)):
            states = self._window_states(block, on_parts)
            yield vectors_of(states, (len(block), width), embedder, first)
            done += len(block)
        if not done:  # it still tells the width
            yield vectors_of((), (0, width), embedder, first)
        too_long.warn(length, _CUT if role.length else _IN_PARTS)

    def states(self, texts: Iterable[str]) -> list[np.ndarray]:
        """The last layer's state of every token, as one array [tokens, hidden] a text."""
        ids, too_long = list(whole_ids(checked_texts(texts), self._model.tokenizer)), _TooLong()
        parts: list[list[tuple[int, np.ndarray]]] = [[] for _ in ids]
        for window, state_LD in self._window_states(ids, too_long.add):
            parts[window.text].append((window.offset, state_LD.copy()))  # a view would keep its batch alive
        too_long.warn(self._window, _IN_PARTS)
        return [np.concatenate([state_LD for _, state_LD in sorted(own)]) for own in parts]

    def score(self, texts: Iterable[str]) -> np.ndarray:
        """Each text's pseudo-log-likelihood in nats: its tokens' log probabilities, each given the rest."""
        self._model.require_token_head("score")
        ids, too_long = list(whole_ids(checked_texts(texts), self._model.tokenizer)), _TooLong()
        totals = np.zeros(len(ids))
        for group, memory, _ in self._groups(ids, too_long.add):
            targets = [(window, position) for window in group for position in window.scored]
            values, _ = self._reader.predict(targets, memory)
            np.add.at(totals, [window.text for window, _ in targets], values)
        too_long.warn(self._window, _IN_PARTS)
        return totals

    def predict(self, examples: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """A fine-tuned model's record for each example, which has the columns that it was trained on."""
        return self._tuned.predict_records(checked_examples(examples, self._tuned.head.text_columns))

    @functools.cached_property
    def _tuned(self) -> TunedModel:
        return TunedModel(self._model, tuned_config(self._model, {"train.dtype": self._dtype}))

    def _window_states(
        self, texts: Sequence[np.ndarray], on_parts: Callable[[int], None]
    ) -> Iterator[tuple[Window, np.ndarray]]:
        for group, _, streamed_BLD in self._groups(texts, on_parts):
            found = (
                self._reader.states(group) if streamed_BLD is None else enumerate(np.asarray(streamed_BLD))
            )
            for index, state_LD in found:
                window = group[index]
                yield window, state_LD[window.kept.start : window.kept.stop]

    def _groups(self, texts: Sequence[np.ndarray], on_parts: Callable[[int], None]) -> Iterator["_Group"]:
        """Windows that need no memory, many at a time, and those of a long text one after another.

        `on_parts` gets the index of each text that is read in parts that do not see one another.
        """
        special, streams = self._model.tokenizer.special, self._config.traits.streams_long_texts
        windows_of = windows.consecutive_windows if streams else windows.separate_windows
        first = 0
        for block in token_blocks(texts):
            independent: list[Window] = []
            for text, ids in enumerate(block, first):
                own = windows_of(text, ids.tolist(), self._template, special, self._window)
                is_long = len(ids) + MARKERS > self._window
                if is_long and streams and self._memory_length:
                    yield from self._stream(own)
                    continue
                independent += own
                if is_long and not streams:
                    on_parts(text)
            yield _Group(independent)
            first += len(block)

    def _stream(self, consecutive: Iterable[Window]) -> Iterator["_Group"]:
        passes = self._reader.passes
        memory = Memory.empty(self._config, 1, self._memory_length, passes.compute.dtype)
        for window in consecutive:
            state_BLD, extended = passes.states(
                self._reader.params, windows.pad([window], self._window), memory
            )
            yield _Group([window], memory, state_BLD)
            memory = extended


@dataclasses.dataclass
class _TooLong:
    count: int = 0
    example: int = 0

    def add(self, text: int) -> None:
        self.count, self.example = self.count + 1, self.example if self.count else text

    def warn(self, window: int, outcome: str) -> None:
        if self.count:
            logger.warning(
                "%d of the texts, such as texts[%d], exceed the %d tokens that this model reads at once. %s",
                *(self.count, self.example, window, outcome),
            )


class _Group(NamedTuple):
    windows: list[Window]
    memory: Memory | None = None
    state_BLD: jax.Array | None = None  # where extending the memory has computed them already


def _checked_lengths(model: LoadedModel, window: int | None, memory: int | None) -> tuple[int, int]:
    traits, positions = model.config.traits, model.config.max_positions
    if window is None:
        window = min(
            model.trained_length, (model.embedder and model.embedder.longest) or model.trained_length
        )
    if not isinstance(window, numbers.Integral) or window <= MARKERS:
        raise InputError(f"window is {window!r}. Give a whole number that is at least {MARKERS + 1}.")
    if model.config.fitted_length(int(window)) < window:
        raise InputError(f"window is {window}, but {model.name} has {positions} positions. Give no more.")
    if memory and not traits.streams_long_texts:
        raise InputError(f"{model.name} has no memory for long texts. Leave memory out.")
    memory = window * 3 // 4 if memory is None else memory
    if not isinstance(memory, numbers.Integral) or memory < 0:
        raise InputError(f"memory is {memory!r}. Give a whole number that is at least 0.")
    warn_of_untrained_length(model, int(window), "window")
    return int(window), int(memory)
