"""The limits on one record, and what becomes of a record that cannot be read."""

import dataclasses
import logging

from structxl_jax.errors import InputError

logger = logging.getLogger(__name__)

MAX_RECORD_CHARACTERS = 1 << 26
MAX_RECORD_VALUES = 1 << 22
MAX_NESTING = 100
TOO_LONG = f"longer than the limit of {MAX_RECORD_CHARACTERS:,} characters for one record"
_SHOWN = 3


class BadRecord(Exception):
    """Its arguments are the cause and the cure."""


@dataclasses.dataclass
class Faults:
    """Words the faults of one source, and counts the records that are skipped."""

    source: str
    skip: bool
    quiet: bool = False
    unit: str = "line"
    skipped: int = 0

    def error(self, number: int | None, cause: str, cure: str) -> InputError:
        """For a fault of the whole source, which is never skipped."""
        place = self.source if number is None else f"{self.source}, {self.unit} {number}"
        return InputError(f"{place}: {cause}. {cure}.")

    def note(self, number: int, what: str) -> None:
        if not self.quiet:
            logger.info("%s, %s %d: %s.", self.source, self.unit, number, what)

    def bad_record(self, number: int, cause: str, cure: str) -> None:
        if not self.skip:
            raise self.error(number, cause, f"{cure}. To leave out such records, pass --skip-bad-records")
        self.skipped += 1
        if self.skipped <= _SHOWN and not self.quiet:
            logger.warning("%s, %s %d: %s. Skipped.", self.source, self.unit, number, cause)
