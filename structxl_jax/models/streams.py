"""Who attends to whom: the memory of earlier windows, and the factorization order as comparisons of ranks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import DTypeLike

from structxl_jax.config.schema import ModelConfig
from structxl_jax.models.functional import take_positions

_MEMORY_RANK = -1  # below every token's, even after a query's rank is lowered by one
UNSEEN_RANK = 2**30  # of padding and of empty memory: above every query's


class Memory(NamedTuple):
    state_BNMD: Array  # the newest position is last
    filled_B: Array  # how many of the last positions hold text; the others are masked

    @classmethod
    def empty(cls, config: ModelConfig, rows: int, length: int, dtype: DTypeLike) -> "Memory":
        return cls(jnp.zeros((rows, config.layers, length, config.width), dtype), jnp.zeros(rows, jnp.int32))

    @property
    def length(self) -> int:
        return self.state_BNMD.shape[2]

    def extended(self, reused_BNLD: Array) -> "Memory":
        """The memory for the next window. No gradient flows through it."""
        parts = [self.state_BNMD, jax.lax.stop_gradient(reused_BNLD)]
        joined = jnp.concatenate(parts, axis=2, dtype=self.state_BNMD.dtype)
        added = reused_BNLD.shape[2]
        return Memory(joined[:, :, added:], jnp.minimum(self.filled_B + added, self.length))


class Rows(struct.PyTreeNode):
    """A batch, as the encoder reads it."""

    token_BL: Array
    segment_BL: Array
    present_BL: Array  # false on padding
    rank_BL: Array | None = None  # from 0; None: every token sees every other
    backward_B: Array | None = None  # rows whose text is reversed; None: no row's is
    # How many leading tokens go to the memory. They never see the later ones, which the next window predicts.
    reuse_length: int = struct.field(pytree_node=False, default=0)
    query_token_BP: Array | None = None  # each query's input token, for a backbone with no query embedding
    masked_B: Array | None = None  # rows whose targets are masked, so that a query may see its own position
    document_BL: Array | None = None  # in packed rows, a token sees only those with the same number

    @property
    def position_BL(self) -> Array:
        """Each token's position within its document, in a packed row."""
        assert self.document_BL is not None
        place_L = jnp.arange(self.token_BL.shape[1])
        is_first_BL = self.document_BL != jnp.roll(self.document_BL, 1, axis=1)
        return place_L - jax.lax.cummax(place_L * is_first_BL, axis=1)


def sees(query_marks_Q3: Array, key_marks_K3: Array) -> Array:
    """Which keys each query reads, as [..., Q, K]. A position's marks are its rank, segment and document."""
    query, key = query_marks_Q3[..., :, None, :], key_marks_K3[..., None, :, :]
    return (key[..., 0] <= query[..., 0]) & (key[..., 2] == query[..., 2])


class Block(struct.PyTreeNode):
    """Queries that attend together, to the first K keys."""

    visible_BQK: Array
    other_segment_BQK: Array
    # What those two masks are made from, for attention that never holds a whole [Q, K] array. See `sees`.
    query_marks_BQ3: Array
    key_marks_BK3: Array
    position_BQ: Array | None  # None: consecutive positions, from `first_position`
    first_position: int = struct.field(pytree_node=False, default=0)
    bias_BHQK: Array | None = None  # added to the scores
    is_unordered: bool = struct.field(pytree_node=False, default=False)  # each document sees all of itself
    reach: int | None = struct.field(pytree_node=False, default=None)  # set by `within`

    @property
    def positions(self) -> Array:
        """The queries' positions, as [B, Q] or [1, Q]."""
        if self.position_BQ is not None:
            return self.position_BQ
        return self.first_position + jnp.arange(self.visible_BQK.shape[1])[None]

    def within(self, reach: int, memory_length: int) -> "Block":
        """For a local layer, whose queries see `reach` positions to either side."""
        key_position_K = jnp.arange(self.visible_BQK.shape[2]) - memory_length
        is_near_BQK = abs(self.positions[:, :, None] - key_position_K) <= reach
        return self.replace(visible_BQK=self.visible_BQK & is_near_BQK, reach=reach)


class Visibility:
    """Builds the blocks of one batch. Keys are the memory's positions, then the row's."""

    def __init__(self, rows: Rows, memory: Memory | None = None) -> None:
        self._rows = rows
        self._memory_length = memory.length if memory else 0
        self._is_unordered = rows.rank_BL is None and not rows.reuse_length and not self._memory_length
        batch, length = rows.token_BL.shape
        rank_BL = jnp.zeros((batch, length), jnp.int32) if rows.rank_BL is None else rows.rank_BL
        # Whatever the ranks say, the tokens that go to the memory come before all others.
        is_later_L = jnp.arange(length) >= rows.reuse_length
        rank_BL = rank_BL.astype(jnp.int32) + is_later_L * (UNSEEN_RANK // 2)
        document_BL = jnp.zeros_like(rank_BL) if rows.document_BL is None else rows.document_BL
        self._marks_BL3 = jnp.stack([rank_BL, rows.segment_BL, document_BL], axis=2, dtype=jnp.int32)
        self._marks_BK3 = _with_ranks(self._marks_BL3, jnp.where(rows.present_BL, rank_BL, UNSEEN_RANK))
        if memory:
            filled_BM = jnp.arange(memory.length) >= memory.length - memory.filled_B[:, None]
            memory_rank_BM = jnp.where(filled_BM, _MEMORY_RANK, UNSEEN_RANK)
            memory_BM3 = _with_ranks(jnp.zeros((batch, memory.length, 3), jnp.int32), memory_rank_BM)
            self._marks_BK3 = jnp.concatenate([memory_BM3, self._marks_BK3], axis=1)

    def content(self) -> list[Block]:
        """The content stream at every position. The reused tokens form a block with fewer keys."""
        length, split = self._marks_BL3.shape[1], self._rows.reuse_length
        return [
            self._block(self._marks_BL3[:, start:stop], stop, None).replace(
                first_position=start, is_unordered=self._is_unordered
            )
            for start, stop in [(0, split), (split, length)]
            if start < stop
        ]

    def scattered(self, content_BR: Array, target_BP: Array) -> Block:
        """The content stream at some positions, followed by the query stream at the targets."""
        position_BQ = jnp.concatenate([content_BR, target_BP], axis=1).astype(jnp.int32)
        # A query sees strictly lower ranks: at its own position it would read the answer.
        is_strict_BQ = jnp.arange(position_BQ.shape[1])[None] >= content_BR.shape[1]
        if self._rows.masked_B is not None:
            is_strict_BQ &= ~self._rows.masked_B[:, None]
        marks_BQ3 = take_positions(self._marks_BL3, position_BQ)
        marks_BQ3 = _with_ranks(marks_BQ3, marks_BQ3[..., 0] - is_strict_BQ)
        return self._block(marks_BQ3, self._marks_BL3.shape[1], position_BQ, bool(target_BP.shape[1]))

    def _block(
        self, marks_BQ3: Array, stop: int, position_BQ: Array | None, has_targets: bool = False
    ) -> Block:
        marks_BK3 = self._marks_BK3[:, : self._memory_length + stop]
        other_segment_BQK = marks_BK3[:, None, :, 1] != marks_BQ3[:, :, None, 1]
        if self._is_unordered and self._rows.document_BL is None and not has_targets:
            # Every query sees the same keys, so a runtime needs only one row of the mask.
            present_B1K = jnp.asarray(self._rows.present_BL, bool)[:, None]
            visible_BQK = jnp.broadcast_to(present_B1K, other_segment_BQK.shape)
        else:
            visible_BQK = sees(marks_BQ3, marks_BK3)
        return Block(visible_BQK, other_segment_BQK, marks_BQ3, marks_BK3, position_BQ)


def _with_ranks(marks_BL3: Array, rank_BL: Array) -> Array:
    return jnp.concatenate([rank_BL[..., None], marks_BL3[..., 1:]], axis=2, dtype=jnp.int32)
