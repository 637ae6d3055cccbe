"""Decodes a stream into numbered lines, in bounded memory. An encoding is never guessed."""

import codecs
import io
import logging
import re
from collections.abc import Iterator

from structxl_jax.text.corpus import faults as limits
from structxl_jax.text.corpus.archives import READ_ERRORS, Stream
from structxl_jax.text.corpus.faults import Faults

logger = logging.getLogger(__name__)

Line = tuple[int, str]

_CHUNK_BYTES = 1 << 18
_BYTE_ORDER_MARKS = {  # UTF-32's little-endian mark begins with UTF-16's.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = {
    rb"(?s).{257}ustar[\x00 ]": ("a tar archive", "Unpack it and pass the folder"),
    rb"PK\x03\x04": ("a zip archive, or a Word or Excel file", "Unpack it, or save it as text or CSV"),
    rb"%PDF-": ("a PDF file", "Extract its text first"),
    rb"(?s).*\x1b\$[@B(]": ("text in an ISO 2022 encoding", "Name it, as in --encoding iso-2022-jp"),
}
_NAME_ENCODING = "Name the file's encoding, as in --encoding cp1252 (or gb18030, shift_jis, cp1251)"
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")

# No decoder gives a lone surrogate, so one can stand for bytes that failed until their line is known.
_UNDECODED = "\udfff"
codecs.register_error("structxl_mark", lambda error: (_UNDECODED, error.end))


def is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return True


def choose_encoding(head: bytes, named: str | None, faults: Faults) -> str:
    """A byte-order mark decides, then the user; otherwise it is UTF-8."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    encoding = codecs.lookup(named or "utf-8").name
    for magic, (cause, cure) in _NOT_TEXT.items():
        if re.match(magic, head) and not encoding.startswith("iso2022"):
            raise faults.error(1, cause, cure)
    even, odd = head[0::2].count(0), head[1::2].count(0)
    order = "be" if even > odd else "le"
    if encoding in ("utf-16", "utf-32"):
        raise faults.error(1, "no byte-order mark", f"Name the order, as in --encoding {encoding}-{order}")
    if encoding == "utf-8" and max(even, odd) > len(head) / 16 + 8 * min(even, odd):
        cure = f"If it is text, pass --encoding utf-16-{order}"
        raise faults.error(1, "binary, or UTF-16 without a byte-order mark", cure)
    return encoding


def read_lines(stream: Stream, encoding: str, faults: Faults) -> Iterator[Line]:
    """Lines end at LF, CRLF or CR, and not at U+0085 or U+2028."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("structxl_mark"), True)
    number, is_first = 1, True
    unfinished: list[str] = []
    unfinished_size = 0
    while True:
        chunk, failure = _read_chunk(stream)
        text = decoder.decode(chunk, final=not chunk)
        if failure:
            cause = f"cannot read on; the file is cut short or damaged ({failure})"
            raise faults.error(number + text.count("\n"), cause, "Download or copy it again") from failure
        if is_first:
            _check_beginning(chunk, text, encoding, faults)
            is_first = False
        # Files that were joined keep their byte-order marks and DOS end marks.
        *lines, rest = (text if chunk else text + "\n").replace("\ufeff", "").replace("\x1a", "").split("\n")
        was_too_long = unfinished_size > limits.MAX_RECORD_CHARACTERS
        unfinished_size += len(lines[0] if lines else rest)
        if unfinished_size > limits.MAX_RECORD_CHARACTERS:
            if not was_too_long:
                cure = "Break it into lines, or write a JSON array as JSON lines (jq -c '.[]')"
                faults.bad_record(number, limits.TOO_LONG, cure)
            unfinished = []
            lines, rest = (["", *lines[1:]], rest) if lines else ([], "")
        if lines:
            lines[0] = "".join([*unfinished, lines[0]])
            unfinished, unfinished_size = [], len(rest)
            if _is_spoiled(text) or _is_spoiled(lines[0]):
                yield from _without_spoiled(enumerate(lines, number), encoding, faults)
            else:
                yield from enumerate(lines, number)
            number += len(lines)
        unfinished.append(rest)
        if not chunk:
            return


def _read_chunk(stream: Stream) -> tuple[bytes, Exception | None]:
    """A full chunk, however a pipe or an archive deals it out."""
    chunk = bytearray()
    try:
        while len(chunk) < _CHUNK_BYTES and (more := stream.read(_CHUNK_BYTES - len(chunk))):
            chunk += more
    except READ_ERRORS as error:
        return bytes(chunk), error
    return bytes(chunk), None


def _check_beginning(chunk: bytes, text: str, encoding: str, faults: Faults) -> None:
    """Refuses a file that is wrong as a whole, of which skipping bad records would keep a misleading part."""
    if len(_CONTROL.findall(text[:8192])) > 2 + len(text[:8192]) // 100:
        raise faults.error(1, "a binary file, not text", "Leave it out, or convert it to text")
    if undecoded := text.count(_UNDECODED):
        decoded = len(text) - len(text.encode("ascii", "ignore")) - undecoded
        spoiled_lines = sum(_UNDECODED in line for line in text.split("\n"))
        if undecoded > decoded and (spoiled_lines > 3 or not faults.skip):
            number = text.count("\n", 0, text.index(_UNDECODED)) + 1
            raise faults.error(number, f"not valid {encoding.upper()}", _NAME_ENCODING)
    if not encoding.startswith("utf") and not chunk.isascii() and not faults.quiet:
        try:
            codecs.getincrementaldecoder("utf-8")().decode(chunk)
        except UnicodeDecodeError:
            return
        logger.warning("%s looks like UTF-8, but is read as %s, as --encoding says.", faults.source, encoding)


def _is_spoiled(text: str) -> bool:
    return _UNDECODED in text or "\0" in text


def _without_spoiled(lines: Iterator[Line], encoding: str, faults: Faults) -> Iterator[Line]:
    for number, line in lines:
        if _UNDECODED in line:
            faults.bad_record(number, f"not valid {encoding.upper()}", _NAME_ENCODING)
        elif "\0" in line:
            faults.bad_record(number, "holds a NUL byte, which is not text", "Remove it")
        else:
            yield number, line
