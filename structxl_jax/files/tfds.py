"""Reads tensorflow-datasets, with the `tfds` extra."""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from structxl_jax.errors import suggest
from structxl_jax.files.faults import Faults, import_extra
from structxl_jax.files.names import NameChoice, class_names, with_names


def tfds_records(name: str, faults: Faults, wants_names: NameChoice) -> Iterator[tuple[int, Any]]:
    """`name` is DATASET[/CONFIG][:VERSION][@SPLIT]."""
    name, _, split = name.partition("@")
    faults.unit = "example"
    builder = tfds_builder(name, faults)
    with _opening(builder, name, faults):
        examples = builder.as_data_source(split=split or "train")
    classes = class_names(dict(builder.info.features.items()), wants_names)
    for index in range(len(examples)):
        yield index + 1, with_names(_plain(examples[index]), classes)


def tfds_builder(name: str, faults: Faults) -> Any:
    """The builder of a prepared data set. One that is not in TFDS_DATA_DIR is downloaded."""
    tfds = import_extra("tensorflow_datasets", "tfds", faults)
    visibility = importlib.import_module("tensorflow_datasets.core.visibility")
    # The index of community sets is in a bucket, which TFDS would ask about any name that it does not know.
    with visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC]):
        builder = _find_builder(tfds, name, faults)
    if not builder.is_prepared():
        _require_building_tools(tfds, builder, faults)
        with _opening(builder, name, faults), contextlib.redirect_stdout(sys.stderr):
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config, file_format="array_record")
    return builder


def _require_building_tools(tfds: Any, builder: Any, faults: Faults) -> None:
    """Checked first, since TFDS would notice that one is missing only after the download."""
    if isinstance(builder, tfds.core.BeamBasedBuilder) and not importlib.util.find_spec("apache_beam"):
        cure = f"Run `pip install apache-beam 'tensorflow-datasets[{builder.name}]'`, or give files"
        raise faults.error(None, "building it needs Apache Beam", cure)
    tensors = tfds.core.utils.flatten_nest_dict(builder.info.features.get_serialized_info()).values()
    if any(tensor.sequence_rank > 1 for tensor in tensors) and not importlib.util.find_spec("tensorflow"):
        cure = "Run `pip install tensorflow`, or give files"
        raise faults.error(None, "building its lists of lists needs TensorFlow", cure)


@contextlib.contextmanager
def _opening(builder: Any, name: str, faults: Faults) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each builder, and each library under it, raises different errors.
        is_readable = (
            builder.is_prepared() and getattr(builder.info.file_format, "value", "") == "array_record"
        )
        cure = (
            "Name a split that it has, as in tfds:NAME@test"
            if is_readable
            else f"Build it with `tfds build {name} --file_format=array_record`, in a new TFDS_DATA_DIR"
        )
        raise faults.error(None, f"TFDS cannot open it ({_on_one_line(error)})", cure) from error


def _find_builder(tfds: Any, name: str, faults: Faults) -> Any:
    dataset = name.split(":")[0].split("/")[0]
    # Older builders, glue and wikipedia among them, are "not found" until their modules are imported.
    for package in ("text", "summarization", "question_answering"):
        with contextlib.suppress(ImportError, ValueError):
            importlib.import_module(f"tensorflow_datasets.{package}.{dataset}")
    try:
        return tfds.builder(name)
    except tfds.core.registered.DatasetNotFoundError as error:
        known = tfds.list_builders(with_community_datasets=False)
        nearest = suggest(dataset, known)
        cure = nearest.removesuffix("?") if nearest.endswith("?") else "Check the name in the TFDS catalog"
        raise faults.error(None, "TFDS has no such dataset", cure) from error
    except (ValueError, AssertionError, ImportError) as error:
        raise faults.error(None, _on_one_line(error), "Write tfds:NAME[/CONFIG][:VERSION][@SPLIT]") from error


def _on_one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value
