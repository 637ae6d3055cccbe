"""`export`: writes a folder that transformers loads, and on request ONNX files in it."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from structxl_jax.config.keys import require
from structxl_jax.config.resolve import ConfigSource, resolve
from structxl_jax.config.schema import ShrinkConfig, UnlabelledDataConfig
from structxl_jax.data import unlabelled
from structxl_jax.data.demo_corpus import demo_documents
from structxl_jax.data.unlabelled import Texts
from structxl_jax.errors import InputError
from structxl_jax.inference.unlabelled import reads_pairs, texts_for
from structxl_jax.interop import export as folders
from structxl_jax.interop.load import load_model
from structxl_jax.interop.model import LoadedModel
from structxl_jax.interop.staging import require_empty
from structxl_jax.interop.task_heads import read_length
from structxl_jax.jobs.arguments import Name, Overrides, Result, as_keys, as_name, as_names
from structxl_jax.jobs.messages import messages
from structxl_jax.serving import card, trial
from structxl_jax.serving.files import write_files
from structxl_jax.serving.program import Program
from structxl_jax.serving.runtime import require_extra
from structxl_jax.training.devices import hosts

_KEYS = [
    f"data.{key}" for key in ("text_columns", "ignore_columns", "format", "encoding", "skip_bad_records")
]
_MOST_READ = 20_000  # rows of --data, of which the trial's are drawn
_DEMO_DOCUMENTS = 40


@messages()
def export(
    model: Name,
    out: Name,
    *,
    onnx: bool = False,
    int8: bool = False,
    data: Name | Iterable[Name] | None = None,
    overrides: Overrides = None,
) -> Result:
    """Writes a run, a model's folder or a hub id to the new folder `out`, which transformers loads.

    Args:
        onnx: adds a float32 ONNX file, once it has agreed with the model.
        int8: adds that and an int8 one.
        data: texts like those that the model will read, as `shrink` takes them. The files are tried on these.
        overrides: keys that say how `data` is read, as `{"data.text_columns": "body"}`.
    """
    model, out, onnx = as_name("model", model), as_name("out", out), onnx or int8
    names, reading = [] if data is None else as_names("data", data), _reading(as_keys(overrides), data)
    if onnx:
        require_extra()
    elif names:
        raise InputError("--data is for trying ONNX files. Add --onnx or --int8, or leave it out.")
    hosts.start_jax()
    hosts.on_first_host(lambda: str(require_empty(out)))  # before a download
    loaded = load_model(model)
    if not onnx:
        return hosts.on_first_host(lambda: folders.export(loaded, out))
    program, as_pairs = Program.of(loaded), reads_pairs(loaded, reading)
    texts = _texts(loaded, names, reading, as_pairs)

    def add_onnx(folder: Path, title: str) -> tuple[str, Result]:
        report = write_files(program, folder, texts, bool(names), int8)
        return card.section(program, title, as_pairs, report), {"onnx": report}

    return hosts.on_first_host(lambda: folders.export(loaded, out, add_onnx))


def _reading(keys: dict[str, object], data: object) -> UnlabelledDataConfig:
    for key in keys:
        require(key in _KEYS, f"export does not use {key}. Its keys are {', '.join(_KEYS)}.")
        require(data is not None, f"{key} says how --data is read. Give --data, or leave the key out.")
    return resolve(ConfigSource(ShrinkConfig, keys)).data


def _texts(
    model: LoadedModel, names: Sequence[str], reading: UnlabelledDataConfig, as_pairs: bool
) -> list[Texts]:
    rows: Iterable[Texts]
    if names:
        rows = itertools.islice(texts_for(model, names, reading), _MOST_READ)
    else:
        documents = itertools.islice(demo_documents(), _DEMO_DOCUMENTS)
        rows = ((paragraph,) for document in documents for paragraph in document.split("\n\n"))
    texts = unlabelled.sample(rows, min(read_length(model), trial.MOST_LENGTH), trial.MOST_TEXTS, as_pairs)
    unlabelled.require_enough(texts, ", ".join(names))
    return unlabelled.paired(texts) if as_pairs else texts
