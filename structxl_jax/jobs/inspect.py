"""`inspect`: one pretraining example, as the model will get it."""

from collections.abc import Iterable

from structxl_jax.config_files import load_pretrain_config
from structxl_jax.data.mixture import open_sources
from structxl_jax.data.objectives.batches import describe_row, training_batches
from structxl_jax.errors import InputError
from structxl_jax.jobs.arguments import (
    Name,
    Overrides,
    Result,
    as_keys,
    as_name,
    as_names,
)
from structxl_jax.jobs.messages import messages


@messages()
def inspect(
    config: Name, data: Name | Iterable[Name], *, step: int = 0, row: int = 0, overrides: Overrides = None
) -> Result:
    """One row of one step's batch: its pieces, targets and labels. The other arguments are `pretrain`'s."""
    resolved = load_pretrain_config(as_name("config", config), as_keys(overrides))
    if step < 0:
        raise InputError(f"--step is {step}. Give 0 or more.")
    if not 0 <= row < resolved.train.batch_size:
        raise InputError(f"--row is {row}. Give one from 0 to {resolved.train.batch_size - 1}.")
    example = describe_row(training_batches(resolved, open_sources(as_names("data", data))), step, row)
    return example | {"objective": resolved.objective.tokens}
