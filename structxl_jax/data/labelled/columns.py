"""Finds the columns that hold a task's texts, label and ids: by their usual names, or as the config says."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.benchmarks import Benchmark
from structxl_jax.data.labelled.examples import Head
from structxl_jax.data.labelled.records import Record, config_flag
from structxl_jax.data.labelled.schema import Names, Schema
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name, plain_name, words_in

_DERIVED = re.compile(
    r"(clean|pars|lemma|stem|token|lower|norm|(pre)?process|orig|strip)\w*|raw|binary|html|plain|full"
)


class Columns(NamedTuple):
    """As the data spells them. Empty where there is none."""

    texts: Names
    label: str
    id: str
    query_id: str


@dataclass(frozen=True)
class ColumnFinder:
    benchmark: Benchmark
    data: LabelledDataConfig
    head: Head | None  # a trained model's columns are looked for first
    schema: Schema = field(default_factory=Schema)
    keeps_cells: bool = False
    flag: Callable[[str], str] = config_flag

    @property
    def takes_numbers(self) -> bool:
        return any(names[0].isdecimal() for names in self._text_choices())

    def header_score(self, cells: Sequence[str]) -> int:
        names = [cell.strip() for cell in cells if not cell.strip().isdecimal()]
        label = bool(find_name(self._label_choices(), names))
        if self._texts(names):
            return 1 + label
        if self.takes_numbers:  # Even so, a row of usual names is a header and no example.
            usual = [
                [name for choice in self.schema.usual_texts for name in choice],
                self.schema.usual_labels,
            ]
            return 2 * all(find_name(choices, names) for choices in usual)
        return int(label and len(names) > 1)

    def wants_names(self, names: Sequence[str]) -> bool:
        """Where a data set names its numbered classes. A head that has none of the names goes by number."""
        known = self.benchmark.labels or (self.head.labels if self.head else ())
        is_known = {*map(str.casefold, known)} & {str(name).casefold() for name in names}
        return not known or (bool(is_known) and tuple(names) != self.benchmark.labels)

    def __call__(self, names: Sequence[str], sample: Sequence[Record], labelled: bool) -> Columns:
        """From the fields of all records, and some of the records."""
        place = sample[0].place
        data, schema = self.data, self.schema
        listed = ", ".join(json.dumps(name[:40], ensure_ascii=False) for name in names[:12])

        def missing(what: str, key: str) -> InputError:
            given = getattr(data, key)
            cause = f'no column "{given}"' if given else f"no column with a usual name for {what}"
            return InputError(
                f"{place}: {cause} (it has {listed}). Name it with {self.flag(key)}NAME, or number the "
                "columns from 1 if there is no header."
            )

        if not (texts := self._texts(names)):
            several = self.head and len(self.head.text_columns) > 1
            raise missing(
                f"the texts {', '.join(self.head.text_columns)}" if self.head and several else "the text",
                "text_columns",
            )
        others = [name for name in names if name not in texts]
        label = schema.find_label(self._label_choices(), others)
        if labelled and not label and (schema.needs_label or data.label_column):
            raise missing("the label", "label_column")
        example_id = find_name(self._id_choices("id_column", schema.usual_ids), others)
        query_ids = self._id_choices("query_id_column", schema.usual_query_ids)
        query_id = find_name(query_ids, others) if schema.usual_query_ids else ""
        for key, found in [("id_column", example_id), ("query_id_column", query_id)]:
            if getattr(data, key) and not found:
                raise missing("", key)
        if schema.pair and len(texts) != 2:
            raise InputError(f"config: data.text_columns must name two columns for this task: {schema.pair}.")
        columns = Columns(texts, label if labelled else "", example_id, query_id)
        if not self.benchmark.is_published:
            self._require_all_read(names, sample, columns._replace(label=label), labelled)
        return columns

    def _require_all_read(
        self, names: Sequence[str], sample: Sequence[Record], columns: Columns, labelled: bool
    ) -> None:
        """A choice that the user or a trained model has made stands."""
        head, read = self.head or Head(""), [*columns.texts, *columns.label.split("\t"), *columns[2:]]
        is_trained_on = list(map(plain_name, columns.texts)) == list(map(plain_name, head.text_columns))
        has_trained_label = bool(head.label_column) and plain_name(head.label_column) == plain_name(
            columns.label
        )
        is_gold = plain_name(columns.label).startswith("gold")  # the others are single annotators'
        is_open = {
            "text_columns": not (self.data.text_columns or is_trained_on),
            "label_column": labelled and not (self.data.label_column or has_trained_label or is_gold),
        }

        def cells_of(name: str) -> list[Any]:
            return [record.fields.get(name) for record in sample]

        for name in names:
            cells = [cell for cell in cells_of(name) if cell is not None and str(cell).strip()]
            if not cells or find_name([name], read):
                continue
            is_rival = self.schema.outranks(cells, cells_of(columns.label))
            key = "label_column" if is_rival else self.schema.key_for_unread(name, cells)
            is_text = key == "text_columns"
            if not is_open.get(key) or (is_text and _is_derived(name, columns.texts)):
                continue
            alike = (*(columns.texts if is_text else ()), columns.label)
            if not is_rival and any(
                column and _says_the_same(cells_of(name), cells_of(column)) for column in alike
            ):
                continue
            what, chosen, wanted = "label", columns.label, name
            if is_text:
                what, chosen, wanted = "text", '", "'.join(columns.texts), ",".join([*columns.texts, name])
            beside = f' beside "{chosen}"' * bool(chosen)
            cure = f"pass {self.flag(key)}{shlex.quote(wanted)}"
            if is_text and self.schema.pair:
                cure = "give each of its texts a row with a label"
            raise InputError(
                f'{sample[0].place}: the column "{name:.40}" looks like a {what}, and would be left unread'
                f"{beside}. To read it, {cure}; to leave it out, "
                f"{self.flag('ignore_columns')}{shlex.quote(name)}."
            )

    def _texts(self, names: Sequence[str]) -> Names:
        """A column that the user calls the label or the id is no text, though it be named `subject`."""
        taken = {find_name([given], names) for given in (self.data.label_column, self.data.id_column)}
        names = [name for name in names if name not in taken or self.data.text_columns]
        found = (tuple(find_name([name], names) for name in choice) for choice in self._text_choices())
        return next((columns for columns in found if all(columns)), ())

    def _text_choices(self) -> list[Names]:
        if self.data.text_columns:
            return [tuple(name.strip() for name in self.data.text_columns.split(","))]
        headerless = self.benchmark.headerless
        usual = [*self.schema.usual_texts, *([headerless[:-1]] if headerless else [])]
        trained = self.head.text_columns if self.head else ()
        return [trained, *(names for names in usual if len(names) == len(trained))] if trained else usual

    def _id_choices(self, key: str, usual: Names) -> Names:
        given = getattr(self.data, key)
        return (given,) if given else (getattr(self.head, key, ""), *usual)

    def _label_choices(self) -> list[str]:
        if self.data.label_column:
            return [self.data.label_column]
        usual = self.schema.usual_labels
        return [self.head.label_column if self.head else "", *usual, *(self.benchmark.headerless or ())[-1:]]


def _is_derived(name: str, read: Iterable[str]) -> bool:
    """Whether a column is made from one that is read, as `clean_text` is. `reply_text` is another text."""
    words = words_in(name)
    kept = [word for word in words if not _DERIVED.fullmatch(word)]
    return len(kept) < len(words) and kept in map(words_in, read)


def _says_the_same(cells: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether two columns map one to one, as a class's number and its name do."""
    pairs = set(zip(map(str, cells), map(str, others), strict=True))
    return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True)) and (
        len(pairs) < len(cells) or all(left == right for left, right in pairs)
    )
