"""A model applied to texts: vectors, token states, pseudo-log-likelihoods and predictions."""

import dataclasses
import functools
import logging
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.config.model_defaults import warn_of_untrained_length
from structxl_jax.config.schema import ModelConfig
from structxl_jax.errors import InputError
from structxl_jax.inference import packing, windows
from structxl_jax.inference.batching import Batcher, for_inference, on_devices
from structxl_jax.inference.configs import tuned_config
from structxl_jax.inference.predictor import Predictor
from structxl_jax.inference.texts import (
    checked_examples,
    checked_text,
    checked_texts,
    first_ids,
    token_blocks,
    whole_ids,
)
from structxl_jax.inference.windows import MARKERS, Window
from structxl_jax.interop.model import LoadedModel
from structxl_jax.models.encoder import Compute, Encoder
from structxl_jax.models.functional import take_positions
from structxl_jax.models.pooling import (
    DENSE,
    MODES,
    EmbeddingModel,
    Pooling,
    TextBatch,
    pool,
    project,
)
from structxl_jax.models.pretraining import PretrainingModel
from structxl_jax.models.streams import Memory
from structxl_jax.tasks.embedder import Embedder, Role
from structxl_jax.tasks.embedding import pooling_of
from structxl_jax.text.templates import Row, Template
from structxl_jax.training.devices.placement import Placement, dtype_for

logger = logging.getLogger(__name__)

_DTYPES = ("auto", "float32", "bfloat16")
_MOST_ROWS = 32  # of a batch, a CPU device
_MOST_UNROLLED_LAYERS = 6  # fewer than in training, since each length is compiled anew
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
        window_name: str = "window",  # for messages
    ) -> None:
        self._config, self._template = model.config, model.tokenizer.template_for(model.config)
        self._window, self._memory_length = _checked_lengths(model, window, memory)
        warn_of_untrained_length(model, self._window, window_name)
        if dtype not in _DTYPES:
            raise InputError(f"dtype is {dtype!r}. Choose from: {', '.join(_DTYPES)}.")
        self._network = _Network.of(model, dtype)
        self._batcher = Batcher(
            self._window, _MOST_ROWS * (placement.device_count if placement else 1), placement
        )
        self._params = for_inference(model.params, placement)
        self._dense = on_devices(model.embedder.dense_params if model.embedder else {}, placement)
        # The same model without the host's copy of the weights.
        self._model = dataclasses.replace(model, params=self._params, unused_tensors={}, redundant_tensors={})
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
        warns: bool = True,
    ) -> Iterator[np.ndarray]:
        """As `embed`, a block of texts at a time, so that memory stays flat. `warns` is of long texts."""
        embedder = _with_arguments(self._model.embedder or Embedder(), pooling, normalize, self._template)
        role = prompt if isinstance(prompt, Role) else embedder.role(prompt)
        checked_text(role.prompt, "prompt")
        return self._vector_blocks(checked_texts(texts), embedder, role, warns)

    def length_for(self, role: Role) -> int:
        """The tokens that it reads at once of a query, or of a document."""
        return min(role.length, self._window) if role.length and not self._window_is_given else self._window

    def read_ids(
        self, texts: Iterable[str], role: Role, on_cut: Callable[[int], None] = lambda text: None
    ) -> Iterator[np.ndarray]:
        """What a vector is made of: a text's ids with those of the prompt, cut as the model cuts them."""
        tokenizer, embedder = self._model.tokenizer, self._model.embedder or Embedder()
        prepared, room = (
            (embedder.prepared(role.prompt, text) for text in texts),
            self.length_for(role) - MARKERS,
        )
        if not role.length:
            yield from whole_ids(prepared, tokenizer)
            return
        # A text's last pieces may depend on all that comes before them.
        keeps_end = embedder.truncation_side == "left"
        encoded = whole_ids(prepared, tokenizer) if keeps_end else first_ids(prepared, tokenizer, room + 1)
        for text, ids in enumerate(encoded):
            if len(ids) > room:
                on_cut(text)
            yield embedder.cut(ids, room).copy()  # a view would keep the rest alive

    def _vector_blocks(
        self, texts: Iterable[str], embedder: Embedder, role: Role, warns: bool
    ) -> Iterator[np.ndarray]:
        pooling, too_long, length = pooling_of(embedder), _TooLong(), self.length_for(role)
        first = done = 0  # `done` counts the texts of finished blocks
        if role.prompt and not embedder.pools_prompt:
            first = min(len(self.tokens([embedder.prepared(role.prompt, "")])[0]), length) - 1

        def on_parts(text: int) -> None:
            too_long.add(done + text)

        def vectors(block: Sequence[np.ndarray]) -> np.ndarray:
            nonlocal done
            vector_BD = self._vectors(block, pooling, first, on_parts)
            done += len(block)
            return embedder.lexical.added_to(vector_BD, block) if embedder.lexical else vector_BD

        yield from self._batcher.overlapped(vectors, token_blocks(self.read_ids(texts, role, too_long.add)))
        if not done:  # an empty result still tells the width
            yield self._vectors([], pooling, first, on_parts)
        if warns:
            too_long.warn(length, _CUT if role.length else _IN_PARTS)

    def _vectors(
        self, texts: Sequence[np.ndarray], pooling: Pooling, first: int, on_parts: Callable[[int], None]
    ) -> np.ndarray:
        """A text of one window is embedded whole. A longer one is pooled by window, and then projected."""
        params, width = {"encoder": self._params["encoder"], DENSE: self._dense}, self._config.width
        model = EmbeddingModel(self._config, self._network.vocab_size, pooling, self._network.compute)
        pooling_only = dataclasses.replace(model, pooling=Pooling(pooling.modes))
        is_max_D = np.repeat([mode == "max" for mode in pooling.modes], width)
        last = self._dense[str(len(self._dense) - 1)]["kernel"].shape[1] if self._dense else len(is_max_D)
        vector_ND = np.zeros((len(texts), min(last, pooling.width or last)), np.float32)
        long_texts = dict[int, np.ndarray]()

        def embedded(model: EmbeddingModel, group: list[Window]) -> Iterator[tuple[Window, np.ndarray]]:
            return packing.embedded(self._batcher, model, params, group, first)

        def add(window: Window, share_D: np.ndarray) -> None:
            if (so_far_D := long_texts.get(window.text)) is not None:
                share_D = np.where(is_max_D, np.maximum(so_far_D, share_D), so_far_D + share_D)
            long_texts[window.text] = share_D

        for group, _, state_BLD in self._groups(texts, on_parts):
            if state_BLD is not None:
                batch = windows.pad(group, self._window, first)
                add(group[0], np.asarray(pool(pooling.modes, state_BLD, batch))[0])
                continue
            for window, vector_D in embedded(model, [window for window in group if window.is_whole_text]):
                vector_ND[window.text] = vector_D
            for window, share_D in embedded(
                pooling_only, [window for window in group if not window.is_whole_text]
            ):
                add(window, share_D)
        for text, pooled_D in long_texts.items():
            vector_ND[text] = np.asarray(project(pooling, self._dense, pooled_D[None]))[0]
        return vector_ND

    def states(self, texts: Iterable[str]) -> list[np.ndarray]:
        """The last layer's state of every token, as one array [tokens, hidden] a text."""
        ids, too_long = list(whole_ids(checked_texts(texts), self._model.tokenizer)), _TooLong()
        parts: list[list[tuple[int, np.ndarray]]] = [[] for _ in ids]
        for window, state_LD in self._window_states(ids, too_long.add):
            parts[window.text].append((window.offset, state_LD.copy()))  # a view would keep its batch alive
        too_long.warn(self._window, _IN_PARTS)
        return [np.concatenate([state_LD for _, state_LD in sorted(listed)]) for listed in parts]

    def word_states(self, texts: Sequence[str], words: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The mean state of each word's pieces. `words` has each text's character offsets, as [words, 2]."""
        (first,), means = self._template.starts([0]), []
        for text, word_W2, state_LD in zip(texts, words, self.states(texts), strict=True):
            _, offset_L2 = self._model.tokenizer.encode_with_offsets(text)
            within_WL = (offset_L2[:, 1] > word_W2[:, :1]) & (offset_L2[:, 0] < word_W2[:, 1:])
            total_WD = within_WL @ state_LD[first : first + len(offset_L2)]
            means.append(total_WD / np.maximum(within_WL.sum(axis=1, keepdims=True), 1))
        return means

    def row_states(self, rows: Sequence[Window | Row]) -> Iterator[tuple[int, np.ndarray]]:
        """Each row's index and padded states, in no order. No row may be longer than a window."""
        lengths = [len(row.token_L) for row in rows]
        return self._batcher(_states, self._network, self._params["encoder"], rows, lengths, windows.pad)

    def row_log_probabilities(
        self, targets: Sequence[tuple[Window | Row, int]], memory: Memory | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For one position of each row: its token's log probability, and whether that is the highest."""

        def collate(listed: Sequence[Any], length: int) -> tuple[TextBatch, np.ndarray]:
            rows, positions = zip(*(target or (None, 0) for target in listed), strict=True)
            return windows.pad(rows, length), np.array(positions, np.int32)

        values, is_best = np.zeros(len(targets)), np.zeros(len(targets), bool)
        lengths = [self._window if memory else len(row.token_L) for row, _ in targets]
        shared: Any = self._params, memory
        for index, result in self._batcher(
            _log_probabilities, self._network, shared, targets, lengths, collate
        ):
            values[index], is_best[index] = result
        return values, is_best

    def score(self, texts: Iterable[str]) -> np.ndarray:
        """Each text's pseudo-log-likelihood in nats: its tokens' log probabilities, each given the rest."""
        self._model.require_token_head("score")
        ids, too_long = list(whole_ids(checked_texts(texts), self._model.tokenizer)), _TooLong()
        totals = np.zeros(len(ids))
        for group, memory, _ in self._groups(ids, too_long.add):
            targets = [(window, position) for window in group for position in window.scored]
            values, _ = self.row_log_probabilities(targets, memory)
            np.add.at(totals, [window.text for window, _ in targets], values)
        too_long.warn(self._window, _IN_PARTS)
        return totals

    def predict(self, examples: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """A fine-tuned model's record for each example, which has the columns that it was trained on."""
        predictor = self._predictor
        return predictor.predict_records(checked_examples(examples, predictor.task.head.text_columns))

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return Predictor.of(self._model, tuned_config(self._model, {"train.dtype": self._dtype}))

    def _window_states(
        self, texts: Sequence[np.ndarray], on_parts: Callable[[int], None]
    ) -> Iterator[tuple[Window, np.ndarray]]:
        for group, _, streamed_BLD in self._groups(texts, on_parts):
            states = self.row_states(group) if streamed_BLD is None else enumerate(np.asarray(streamed_BLD))
            for index, state_LD in states:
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
                of_text = windows_of(text, ids.tolist(), self._template, special, self._window)
                is_long = len(ids) + MARKERS > self._window
                if is_long and streams and self._memory_length:
                    yield from self._stream(of_text)
                    continue
                independent += of_text
                if is_long and not streams:
                    on_parts(text)
            yield _Group(independent)
            first += len(block)

    def _stream(self, consecutive: Iterable[Window]) -> Iterator["_Group"]:
        memory = Memory.empty(self._config, 1, self._memory_length, self._network.compute.dtype)
        for window in consecutive:
            batch = windows.pad([window], self._window)
            state_BLD, extended = _states_with_memory(self._network, self._params["encoder"], batch, memory)
            yield _Group([window], memory, state_BLD)
            memory = extended


class _Network(NamedTuple):
    """What the compiled functions need besides the weights. Models of one architecture share their traces."""

    config: ModelConfig
    vocab_size: int
    mask_id: int
    is_permuted: bool  # it predicts tokens from its query stream
    compute: Compute

    @classmethod
    def of(cls, model: LoadedModel, dtype: str) -> "_Network":
        config, trained = model.config, model.history.config if model.history else {}
        tokens = trained.get("objective", {}).get("tokens")
        is_permuted = tokens == "permutation" if tokens else config.traits.released_permuted
        compute = Compute(dtype_for(dtype, jax.default_backend()), config.layers > _MOST_UNROLLED_LAYERS)
        return cls(config, model.vocab_size, model.tokenizer.special.mask, is_permuted, compute)


@functools.partial(jax.jit, static_argnums=0)
def _states_with_memory(
    network: _Network, params: Any, batch: TextBatch, memory: Memory | None
) -> tuple[Array, Any]:
    """The last layer as [B, L, D], and the memory with these rows added."""
    rows = batch.rows.replace(reuse_length=batch.token_BL.shape[1] if memory else 0)
    encoder = Encoder(network.config, network.vocab_size, network.compute)
    encoded: Any = encoder.apply({"params": params}, rows, memory=memory)
    return encoded.content_BRD.astype(jnp.float32), encoded.memory


def _states(network: _Network, params: Any, batch: TextBatch) -> Array:
    return _states_with_memory(network, params, batch, None)[0]


def _log_probabilities(
    network: _Network, shared: Any, targets: tuple[TextBatch, Array]
) -> tuple[Array, Array]:
    """Of each row's token at its position, given all the others. The rows share a memory of one row."""
    (params, memory), (batch, position_B) = shared, targets
    rows, position_B1 = batch.rows, position_B[:, None]
    label_B1 = take_positions(rows.token_BL, position_B1)
    is_target_BL = jnp.arange(rows.token_BL.shape[1]) == position_B1
    memory = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (len(position_B), *leaf.shape[1:])), memory)
    if network.is_permuted:  # the target comes last in the order, so no other token sees it
        mask_B1, read = jnp.full_like(label_B1, network.mask_id), {"target_BP": position_B1}
        rows = rows.replace(rank_BL=is_target_BL.astype(jnp.int32), query_token_BP=mask_B1)
    else:
        rows = rows.replace(token_BL=jnp.where(is_target_BL, network.mask_id, rows.token_BL))
        read = {"read_BR": position_B1}
    model = PretrainingModel(network.config, network.vocab_size, 0, network.compute)
    predictions: Any = model.apply({"params": params}, rows, memory=memory, **read)  # type: ignore[arg-type]
    value_BV = jax.nn.log_softmax(predictions.token_BRV[:, 0])
    return take_positions(value_BV, label_B1)[:, 0], value_BV.argmax(axis=1) == label_B1[:, 0]


def _with_arguments(
    embedder: Embedder, pooling: str | None, normalize: bool | None, template: Template
) -> Embedder:
    if pooling is None:
        embedder.require_supported()
    elif pooling not in MODES:
        raise InputError(f"pooling is {pooling!r}. Choose from: {', '.join(MODES)}.")
    elif embedder.dense and len(embedder.poolings) > 1:
        raise InputError(
            f"the model's dense layer reads {' and '.join(embedder.poolings)}. Leave pooling out."
        )
    else:
        mode = "lasttoken" if pooling == "cls" and template.cls_last else pooling
        embedder = dataclasses.replace(embedder, poolings=(mode,), lexical=None)
    return embedder if normalize is None else dataclasses.replace(embedder, normalize=normalize)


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
    return int(window), int(memory)
