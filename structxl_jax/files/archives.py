"""Opens a source as bytes, decompressed."""

import bz2
import contextlib
import functools
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, cast

from structxl_jax.errors import InputError
from structxl_jax.files.faults import Faults
from structxl_jax.files.sources import STANDARD_INPUT, TextSource, asking_bucket, locate

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)
_PEEKED_BYTES = 1 << 18
_MAX_LAYERS = 3
_open_zstd = functools.partial(zstd.open, options={zstd.DecompressionParameter.window_log_max: 31})
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _open_zstd),
}


class _Counted(io.RawIOBase):
    def __init__(self, file: BinaryIO, name: str, on_read: Callable[[int], None]) -> None:
        self._file, self._name, self._on_read = file, name, on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with asking_bucket(self._name):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._on_read(len(data))
        return len(data)


def open_stored(source: TextSource) -> contextlib.AbstractContextManager[BinaryIO]:
    if source.path == STANDARD_INPUT:
        return contextlib.nullcontext(sys.stdin.buffer)
    with asking_bucket(source.path):
        return cast(BinaryIO, locate(source.path).open("rb"))


@contextlib.contextmanager
def open_bytes(
    source: TextSource, faults: Faults, on_read: Callable[[int], None] = lambda _: None
) -> Iterator[tuple[io.BufferedReader, list[str]]]:
    """The source's content and the names of its compressions. `on_read` is told of the stored bytes read."""
    try:
        with open_stored(source) as file:
            stream: io.BufferedReader = io.BufferedReader(_Counted(file, source.path, on_read), _PEEKED_BYTES)
            layers = []
            for name, (magic, decompress) in [*_COMPRESSIONS.items()] * _MAX_LAYERS:
                if re.match(magic, stream.peek()):
                    stream = io.BufferedReader(decompress(stream), _PEEKED_BYTES)
                    layers.append(name)
            yield stream, layers
    except READ_ERRORS as error:
        raise unreadable(error, 1, faults) from error


def unreadable(error: Exception, number: int, faults: Faults) -> InputError:
    if isinstance(error, OSError) and error.strerror:
        return faults.error(None, error.strerror, "Fix that, or leave the file out")
    cause = f"cannot read on; the file is cut short or damaged ({error})"
    return faults.error(number, cause, "Download or copy it again")
