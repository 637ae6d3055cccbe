"""Opens a source as bytes, decompressing by what its first bytes say."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import zstandard

from structxl_jax.text.corpus.sources import STANDARD_INPUT, Source

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError)
HEAD_BYTES = 512
_MAX_LAYERS = 3


class Stream(io.RawIOBase):
    """A stream whose first bytes can be seen before it is read, even in a pipe."""

    def __init__(self, inner: Any, on_read: Callable[[int], None] = lambda _: None) -> None:
        self._inner, self._on_read = inner, on_read
        self.head = b""
        while len(self.head) < HEAD_BYTES and (more := inner.read(HEAD_BYTES - len(self.head))):
            self.head += more
        self._unread = self.head

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if self._unread:
            data, self._unread = self._unread[:size], self._unread[size:]
        else:
            # read1 hands over what precedes a fault, so that the message can name the line.
            data = getattr(self._inner, "read1", self._inner.read)(size)
        self._on_read(len(data))
        return data


class _Zstandard:
    """zstandard's own reader takes a truncated archive for a whole one."""

    # A step can grow 30,000-fold, so steps are small.
    _STEP_BYTES = 1024

    def __init__(self, inner: Stream) -> None:
        self._inner, self._output = inner, io.BytesIO()
        self._decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)
        self._frame = self._decompressor.decompressobj()

    def read(self, size: int) -> bytes:
        while not (data := self._output.read(size)):
            step = (self._frame.eof and self._frame.unused_data) or self._inner.read(self._STEP_BYTES)
            if not step:
                if self._frame.eof:
                    return b""
                raise EOFError("it ends inside a frame")
            if self._frame.eof:
                self._frame = self._decompressor.decompressobj()
            self._output = io.BytesIO(self._frame.decompress(step))
        return data


_COMPRESSIONS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _Zstandard),
}


def open_stored(source: Source) -> contextlib.AbstractContextManager[BinaryIO]:
    if source.path == STANDARD_INPUT:
        return contextlib.nullcontext(sys.stdin.buffer)
    return Path(source.path).open("rb")


@contextlib.contextmanager
def open_bytes(source: Source, on_read: Callable[[int], None]) -> Iterator[tuple[Stream, list[str]]]:
    """The source's content and the names of its compressions. `on_read` is told of the stored bytes read."""
    with open_stored(source) as file:
        stream, layers = Stream(file, on_read), []
        for _ in range(_MAX_LAYERS):
            for name, (magic, decompress) in _COMPRESSIONS.items():
                if re.match(magic, stream.head):
                    stream = Stream(decompress(stream))
                    layers.append(name)
                    break
        yield stream, layers
