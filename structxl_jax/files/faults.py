"""The limits on one record, and how a record that cannot be read is reported or skipped."""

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
_MAX_WARNINGS = 3


class BadRecord(Exception):
    """A fault whose file and line the raiser does not know. Its arguments are the cause and the cure."""


def command_flag(option: str) -> str:
    """How `prepare` and `embed` spell an option, ready for its value: `--text-field `."""
    return f"--{option.replace('_', '-')} "


@dataclasses.dataclass
class Faults:
    """Builds the error messages for one source, and counts its skipped records."""

    source: str
    skip: bool | None  # --skip-bad-records; None where the command has no such flag
    quiet: bool = False  # for a second pass, whose warnings have been shown
    unit: str = "line"  # what the numbers in messages count
    skipped: int = 0
    flag: Callable[[str], str] = command_flag  # spells an option's name as this command takes it
    max_cell: int = MAX_RECORD_CHARACTERS

    def error(self, number: int | None, cause: str, cure: str) -> InputError:
        """The error to raise for a fault that cannot be skipped."""
        place = self.source if number is None else f"{self.source}, {self.unit} {number}"
        return InputError(f"{place}: {cause}. {cure}.")

    def note(self, number: int, what: str) -> None:
        if not self.quiet:
            logger.info("%s, %s %d: %s.", self.source, self.unit, number, what)

    def bad_record(self, number: int, cause: str, cure: str) -> None:
        """Raises, or with --skip-bad-records counts the record and warns."""
        if not self.skip:
            offer = "" if self.skip is None else ". To leave out such records, pass --skip-bad-records"
            raise self.error(number, cause, cure + offer)
        self.skipped += 1
        if self.skipped <= _MAX_WARNINGS and not self.quiet:
            logger.warning("%s, %s %d: %s. Skipped.", self.source, self.unit, number, cause)


def import_extra(module: str, extra: str, faults: Faults) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        cure = f"Install it with `pip install 'structxl-jax[{extra}]'`"
        raise faults.error(None, f"reading it needs {error.name or module}", cure) from error
