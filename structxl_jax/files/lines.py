"""Decodes a stream into numbered lines, in bounded memory. An encoding is never guessed."""

import codecs
import io
import re
from collections.abc import Callable, Iterator

from structxl_jax.errors import InputError
from structxl_jax.files.faults import MAX_RECORD_CHARACTERS, TOO_LONG, Faults, command_flag
from structxl_jax.files.sources import READ_ERRORS, unreadable

Line = tuple[int, str]  # its number from 1, and its text

_MARKED_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")  # the longest mark first
_NAME_ENCODING = "Name the file's encoding, as in {0}cp1252 (or gb18030, shift_jis, cp1251)"
_MAKE_TEXT = (
    "If it is an archive, unpack it. If it is a document or a spreadsheet, save it as text or CSV. "
    "If it is text, name its encoding, as in {0}utf-16-le or {0}iso-2022-jp. Otherwise leave it out"
)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_NOT_TEXT = re.compile(r"\A%PDF-|\A.{0,512}\x1b\$[@B(]", re.DOTALL)  # PDF and ISO 2022 can be all ASCII

# No decoder gives a lone surrogate, so one can stand for bytes that failed until their line is known.
_UNDECODED = "\udfff"
codecs.register_error("structxl_mark", lambda error: (_UNDECODED, error.end))


def require_encoding(name: str, flag: Callable[[str], str] = command_flag) -> None:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise InputError(
            f"{flag('encoding')}{name}: no such encoding. Pass one such as cp1252 or utf-16-le."
        ) from None


def decode(stream: io.BufferedReader, named: str | None, faults: Faults) -> io.TextIOWrapper:
    """The encoding is the byte-order mark's, else the one that the user `named`, else UTF-8."""
    head = stream.peek()
    marked = (each for each in _MARKED_ENCODINGS if head.startswith("\ufeff".encode(each)))
    encoding = next(marked, codecs.lookup(named or "utf-8").name)
    if encoding in ("utf-16", "utf-32"):
        raise faults.error(
            1,
            f"{encoding.upper()} without a byte-order mark",
            f"Name the byte order, as in {faults.flag('encoding')}{encoding}-le",
        )
    _require_text(head, encoding, faults)
    return io.TextIOWrapper(stream, encoding, "structxl_mark")


def _require_text(head: bytes, encoding: str, faults: Faults) -> None:
    """Refuses a binary or wrongly decoded file whole: --skip-bad-records would keep scraps of it."""
    flag = faults.flag("encoding")
    text = codecs.getincrementaldecoder(encoding)("structxl_mark").decode(head)
    if _NOT_TEXT.match(text) or len(_CONTROL.findall(text[:8192])) > 2 + len(text[:8192]) // 100:
        raise faults.error(1, f"a binary file, not {encoding.upper()} text", _MAKE_TEXT.format(flag))
    if 2 * text.count(_UNDECODED) > len(text) - len(text.encode("ascii", "ignore")):
        bad_lines = [
            number for number, line in enumerate(re.split("\r\n?|\n", text), 1) if _UNDECODED in line
        ]
        if len(bad_lines) > 3 or not faults.skip:
            raise faults.error(bad_lines[0], f"not valid {encoding.upper()}", _NAME_ENCODING.format(flag))


def read_lines(text: io.TextIOWrapper, faults: Faults) -> Iterator[Line]:
    """Lines end at LF, CRLF or CR, and not at U+0085 or U+2028. The last one has no end, and may be empty."""
    number, line = 0, "\n"
    try:
        while line.endswith("\n"):
            number, line = number + 1, text.readline(MAX_RECORD_CHARACTERS + 1)
            if len(content := line.removesuffix("\n")) > MAX_RECORD_CHARACTERS:
                cure = "Break it into lines, or write a JSON array as JSON lines (jq -c '.[]')"
                faults.bad_record(number, TOO_LONG, cure)
                while line and not line.endswith("\n"):
                    line = text.readline(1 << 20)
            elif _UNDECODED in line:
                faults.bad_record(
                    number,
                    f"not valid {text.encoding.upper()}",
                    _NAME_ENCODING.format(faults.flag("encoding")),
                )
            elif "\0" in line:
                faults.bad_record(number, "holds a NUL byte, which is not text", "Remove it")
            else:
                # Files that were joined keep their byte-order marks and DOS end marks.
                yield number, content.replace("\ufeff", "").replace("\x1a", "")
    except READ_ERRORS as error:
        raise unreadable(error, number + 1, faults) from error


def as_unicode(text: str) -> str:
    """Web text that was cut inside an emoji keeps half of it as a JSON escape. That half becomes U+FFFD."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text
