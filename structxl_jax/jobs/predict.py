"""`predict`: writes a fine-tuned model's predictions for a file."""

import collections
import logging
from collections.abc import Iterator
from typing import Any

from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.config_files import read_inference_keys
from structxl_jax.data.labelled.features import Cuts
from structxl_jax.data.labelled.splits import require_split
from structxl_jax.data.labelled.writers import require_writable, suffixes_of, write_predictions
from structxl_jax.errors import plural
from structxl_jax.files.sources import locate
from structxl_jax.inference.configs import tuned_config
from structxl_jax.inference.predictor import Predictor
from structxl_jax.interop.load import load_model
from structxl_jax.jobs.arguments import (
    Name,
    Overrides,
    Result,
    as_keys,
    as_name,
)
from structxl_jax.jobs.messages import messages
from structxl_jax.jobs.progress import counted
from structxl_jax.training.devices import hosts

logger = logging.getLogger(__name__)


@messages()
def predict(
    model: Name,
    data: Name,
    out: Name,
    *,
    config: Name | None = None,
    keep_columns: bool = False,
    overwrite: bool = False,
    overrides: Overrides = None,
) -> Result:
    """Writes a prediction for each example of the file `data`. For examples in memory, see `load`.

    Args:
        model: a fine-tuned run, a model's folder or a hub id.
        out: a file, whose suffix chooses the format.
        config: a task or a config file; by default the model's.
        keep_columns: writes the input's other columns too.
        overwrite: replaces `out` even if StructXL did not write it, or it was changed since.
    """
    data, file = as_name("data", data), locate(as_name("out", out))
    given = read_inference_keys(
        FinetuneConfig, as_name("config", config) if config else None, as_keys(overrides)
    )
    hosts.start_jax()
    loaded = load_model(as_name("model", model))
    predictor = Predictor.of(loaded, tuned_config(loaded, given))
    task, cuts = predictor.task, Cuts()
    require_writable(file, data, suffixes_of(task), overwrite)
    name = next(iter(require_split(data, task.data.split, task.benchmark).values()))
    require_writable(file, name, suffixes_of(task), overwrite=True)  # it may be a file of that folder
    sizes, abstained = [], []

    def blocks() -> Iterator[Any]:
        for block in counted(
            predictor.predict_file(name, keep_columns, cuts), lambda block: len(block[1]), "examples"
        ):
            sizes.append(len(block[1]))
            abstained.append(sum(record.get("prediction", "") is None for record in block[1]))
            yield block

    if hosts.is_first_host():
        write_predictions(file, blocks(), task.benchmark, task)
        logger.info("Wrote %s for %s to %s.", plural(sum(sizes), "prediction"), name, file)
        if task.config.abstain_below:
            logger.info("Left empty by task.abstain_below: %s.", f"{sum(abstained):,}")
    else:
        collections.deque(blocks(), 0)  # its devices do their share
    return {"examples": sum(sizes), "out": str(file), **cuts.shares}
