"""What a checkpoint holds."""

from typing import Any, NamedTuple

Params = Any  # a plain nested dict of float32 arrays
Carry = Any  # a tree of arrays that rows keep between steps, rows on the first axis; may have no leaves


class TrainState(NamedTuple):
    params: Params
    optimizer: Any
    carry: Carry
