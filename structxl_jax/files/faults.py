"""The limits on one record, and what becomes of a record that cannot be read."""

import dataclasses
import importlib
import logging
from collections.abc import Callable
from types import ModuleType

from structxl_jax.errors import InputError

logger = logging.getLogger(__name__)

MAX_RECORD_CHARACTERS = 1 << 26
MAX_RECORD_VALUES = 1 << 22
MAX_NESTING = 100
TOO_LONG = f"longer than the limit of {MAX_RECORD_CHARACTERS:,} characters for one record"
_SHOWN = 3


class BadRecord(Exception):
    """Its arguments are the cause and the cure."""


def command_flag(option: str) -> str:
    """An option as a command with flags of its own spells it, up to its value."""
    return f"--{option.replace('_', '-')} "


@dataclasses.dataclass
class Faults:
    """Words the faults of one source, and counts the records that are skipped."""

    source: str
    skip: bool | None  # None where every record needs an answer, so that none may be skipped
    quiet: bool = False
    unit: str = "line"
    skipped: int = 0
    flag: Callable[[str], str] = command_flag
    max_cell: int = MAX_RECORD_CHARACTERS

    def error(self, number: int | None, cause: str, cure: str) -> InputError:
        """For a fault of the whole source, which is never skipped."""
        place = self.source if number is None else f"{self.source}, {self.unit} {number}"
        return InputError(f"{place}: {cause}. {cure}.")

    def note(self, number: int, what: str) -> None:
        if not self.quiet:
            logger.info("%s, %s %d: %s.", self.source, self.unit, number, what)

    def bad_record(self, number: int, cause: str, cure: str) -> None:
        if not self.skip:
            offer = "" if self.skip is None else ". To leave out such records, pass --skip-bad-records"
            raise self.error(number, cause, cure + offer)
        self.skipped += 1
        if self.skipped <= _SHOWN and not self.quiet:
            logger.warning("%s, %s %d: %s. Skipped.", self.source, self.unit, number, cause)


def import_extra(module: str, extra: str, faults: Faults) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        cure = f"Install it with `pip install 'structxl-jax[{extra}]'`"
        raise faults.error(None, f"reading it needs {error.name or module}", cure) from error
