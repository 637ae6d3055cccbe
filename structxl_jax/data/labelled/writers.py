"""Writes predictions, a block at a time, in the form that a file's name asks for."""

import json
import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from structxl_jax.data.labelled.benchmarks import Benchmark
from structxl_jax.data.labelled.examples import Example, Examples, Prediction
from structxl_jax.data.labelled.prediction_files import TREC, as_word
from structxl_jax.data.labelled.schema import Schema
from structxl_jax.errors import InputError
from structxl_jax.files.outputs import output_file, require_replaceable
from structxl_jax.files.paths import is_remote
from structxl_jax.files.sources import AnyPath, locate
from structxl_jax.files.spreadsheets import spreadsheet_text

Blocks = Iterable[tuple[Examples, Sequence[Prediction]]]

_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv")
_PLAIN_LABEL = re.compile(r"[\w -]+")
_SIMILARITY_RANGE = (0.0, 5.0)


def suffixes_of(schema: Schema) -> list[str]:
    return list(dict.fromkeys([*_SUFFIXES, *schema.writers]))


def require_writable(out: AnyPath, data: str, suffixes: Sequence[str], overwrite: bool) -> None:
    if out.suffix.lower() in TREC and out.suffix.lower() not in suffixes:
        raise InputError(f"--out {out}: a TREC file ranks each query's candidates. Add --config rank.")
    if out.suffix.lower() not in suffixes or out.is_dir():
        raise InputError(
            f"--out {out}: the name decides the format. Give a file that ends in {', '.join(suffixes)}."
        )
    if _is_same_file(out, data):
        raise InputError(f"--out {out} is the data itself, which would be lost. Give another file.")
    require_replaceable(out, overwrite)


def _is_same_file(out: AnyPath, data: str) -> bool:
    if is_remote(out) or is_remote(data):
        return out == locate(data)
    return out.exists() and Path(data).exists() and Path(out).samefile(data)


def write_predictions(out: AnyPath, blocks: Blocks, benchmark: Benchmark, schema: Schema) -> None:
    suffix = out.suffix.lower()
    whole = schema.writers.get(suffix) or (
        _glue_submission if suffix == ".tsv" and benchmark.is_glue else None
    )
    with output_file(out) as file:
        if whole:
            pairs = [
                pair for examples, predicted in blocks for pair in zip(examples.rows, predicted, strict=True)
            ]
            parts: Iterable[str] = [whole(*zip(*pairs, strict=True))]
        elif suffix in (".csv", ".tsv"):
            parts = _table(blocks, "\t" if suffix == ".tsv" else ",")
        else:
            records = (
                record
                for examples, predicted in blocks
                for record in map(_with_cells, examples.rows, predicted)
            )
            parts = map(json_line, records) if suffix == ".jsonl" else _json_list(records)
        file.writelines(part.encode(errors="replace") for part in parts)


def json_line(record: Mapping[str, Any]) -> str:
    return json.dumps(record, ensure_ascii=False, default=str) + "\n"


def json_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=1, default=str) + "\n"


def _json_list(records: Iterable[Prediction]) -> Iterator[str]:
    for number, record in enumerate(records):
        yield (",\n" if number else "[\n") + textwrap.indent(json_text(record), " ").rstrip()
    yield "\n]\n"


def _with_cells(example: Example, prediction: Prediction) -> Prediction:
    """An input's column that has the name of one of ours, and another value, is renamed."""
    kept = {
        f"input {name}" if name in prediction else name: None if _is_nan(cell) else cell
        for name, cell in (example.cells or {}).items()
        if name not in prediction or str(cell) != str(prediction[name])
    }
    return prediction | kept


def _is_nan(cell: Any) -> bool:
    return isinstance(cell, float) and math.isnan(cell)


def _table(blocks: Blocks, delimiter: str) -> Iterator[str]:
    header: dict[str, None] = {}
    for examples, predictions in blocks:
        records = [_row(*pair, examples) for pair in zip(examples.rows, predictions, strict=True)]
        if not header:
            header = {name: None for record in records for name in record}
            yield spreadsheet_text([list(header)], delimiter)
        for example, record in zip(examples.rows, records, strict=True):
            if new := record.keys() - header.keys():
                raise InputError(
                    f'{example.place}: "{min(new)}" is a field that the rows before lack, so the table has '
                    "no column for it. Give an --out that ends in .jsonl."
                )
        yield spreadsheet_text([[record.get(name) for name in header] for record in records], delimiter, True)


def _row(example: Example, prediction: Prediction, examples: Examples) -> dict[str, Any]:
    columns = {key: value for key, value in prediction.items() if key not in ("probabilities", "top")}
    if isinstance(labels := columns.get("prediction"), list) and all(map(_PLAIN_LABEL.fullmatch, labels)):
        columns["prediction"] = "|".join(labels)  # or else it is written as JSON, which no label can blur
    listed = {f"probability {name}": value for name, value in prediction.get("probabilities", {}).items()}
    for rank, (name, value) in enumerate(prediction.get("top", {}).items(), 1):
        listed |= {f"label {rank}": name, f"probability {rank}": value}
    columns |= listed
    texts = zip(examples.text_columns, example.texts, strict=False)
    columns = (
        _with_cells(example, columns)
        if example.cells
        else columns | {n: text for n, text in texts if n not in columns}
    )
    return {
        name: json.dumps(cell, ensure_ascii=False, default=str) if isinstance(cell, list | dict) else cell
        # The probabilities may fill many columns, so they come last.
        for name, cell in sorted(columns.items(), key=lambda column: column[0] in listed)
    }


def _glue_submission(examples: Sequence[Example], predictions: Sequence[Prediction]) -> str:
    def shown(value: Any) -> str:
        low, high = _SIMILARITY_RANGE
        return value if isinstance(value, str) else f"{min(max(value, low), high):.3f}"

    # TFDS shuffles a split, and numbers its examples as the official files do.
    ordered = (
        sorted(predictions, key=lambda p: p["id"])
        if all(isinstance(p["id"], int) for p in predictions)
        else predictions
    )
    return "index\tprediction\n" + "".join(f"{p['id']}\t{shown(p['prediction'])}\n" for p in ordered)


def trec_text(examples: Sequence[Example], predictions: Sequence[Prediction]) -> str:
    seen: dict[tuple[str, str], Example] = {}
    for example in examples:
        if (first := seen.setdefault((as_word(example.group), as_word(example.id)), example)) is not example:
            raise InputError(
                f"{example.place}: this query has a candidate with the id {example.id} already "
                f"({first.place}), and a TREC file tells candidates apart by id. Name their ids with "
                "--config.data.id_column=NAME, or give an --out that ends in .jsonl."
            )
    ordered = sorted(predictions, key=lambda record: (record["query_id"], record["rank"]))
    return "".join(trec_line(p["query_id"], p["id"], p["rank"], p["prediction"]) for p in ordered)


def trec_line(query: object, document: object, rank: int, score: float) -> str:
    return f"{as_word(query)} Q0 {as_word(document)} {rank} {score!r} structxl\n"
