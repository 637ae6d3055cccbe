"""`pretrain --from`: the checkpoint that a run goes on from, with its optimizer and place in the data."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp

from structxl_jax.config.schema import PretrainConfig
from structxl_jax.data.mixture import WeightedStore
from structxl_jax.errors import InputError
from structxl_jax.files.paths import is_remote
from structxl_jax.interop.load import run_and_step
from structxl_jax.interop.runs import refuse_diverged
from structxl_jax.training.runs import run
from structxl_jax.training.runs.restoring import Restored, restore_step
from structxl_jax.training.runs.state import TrainState

logger = logging.getLogger(__name__)

PARENT_FACT = "parent"
_FREE_MODEL_KEYS = ("model.dropout", "model.init_deviation")
_SHAPING_KEYS = ("model.", "optimizer.name", "objective.sentence")
_ROW_KEYS = ("seed", "train.batch_size", "data.")  # with others, a row's memory is of other text


@dataclasses.dataclass(frozen=True)
class Parent:
    """As run.json keeps it."""

    path: str
    step: int
    flops: float  # up to that step

    @classmethod
    def of(cls, given: str | None, workdir: str) -> Self | None:
        """A run that has begun knows its parent, and needs it only until its first checkpoint."""
        exists = run.is_run(workdir)
        recorded = run.Run(workdir).facts.get(PARENT_FACT) if exists else None
        if given is None:
            return cls(**recorded) if recorded else None
        if recorded and run.Run(workdir).checkpoints.steps() and not run_and_step(given):
            return cls(**recorded)
        if not (located := run_and_step(given)):
            raise InputError(f"--from {given} is no run. Give RUN or RUN/checkpoints/STEP, or use --init.")
        source, step = run.Run(located[0]), located[1]
        path = str(source.path if is_remote(source.path) else source.path.resolve())
        if recorded and recorded["path"] == path and step in (None, recorded["step"]):
            return cls(**recorded)
        if exists:
            raise InputError(f"{workdir} holds a run that did not start from {given}. Give a new --workdir.")
        steps = source.checkpoints.steps()
        if source.kind != "pretrain" or not steps or step not in (None, *steps):
            listed = f"Choose from the steps {', '.join(map(str, steps))}, or use" if steps else "Use"
            raise InputError(f"--from {given} is no checkpoint of `pretrain`. {listed} --init.")
        if step is None:
            refuse_diverged(given, source, step := steps[-1])
        earlier = source.facts.get(PARENT_FACT, {"step": 0, "flops": 0})
        return cls(
            path, step, float(earlier["flops"] + (step - earlier["step"]) * source.facts["flops_per_step"])
        )

    def require_fit(self, config: PretrainConfig, sources: Sequence[WeightedStore]) -> None:
        source = run.Run(self.path)
        for key, (theirs, ours) in run.changed_keys(source, config).items():
            if (key.startswith("model.") and key not in _FREE_MODEL_KEYS) or key in _SHAPING_KEYS:
                raise InputError(
                    f"config: {key} is {ours!r}, but {self.path} has {theirs!r}. "
                    "Give the --config that it had."
                )
        if not source.tokenizer().gives_same_ids(sources[0].store.tokenizer):
            raise InputError(
                f"{sources[0].store.path} was made with another tokenizer than {self.path}. "
                f"Prepare the text again with --tokenizer {self.path}."
            )
        if config.train.steps <= self.step:
            raise InputError(
                f"config: train.steps is {config.train.steps}, and counts the {self.step} steps of "
                f"{self.path}. Give more, or go on from an earlier checkpoint."
            )

    def restore(self, spec: run.RunSpec, like: TrainState) -> Restored:
        source = run.Run(self.path)
        same_data = [data[:2] for data in source.sources] == [data[:2] for data in spec.sources]
        same_rows = same_data and not any(
            key.startswith(_ROW_KEYS) for key in run.changed_keys(source, spec.config)
        )
        logger.info("Going on from step %d of %s.", self.step, self.path)
        restored = restore_step(source.checkpoints, self.step, like if same_rows else like._replace(carry=()))
        state: Any = restored.state
        if not same_rows:
            empty = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype, device=x.sharding), like.carry)
            state = state._replace(carry=empty)
        return restored._replace(state=state, notes={"tally": restored.notes["tally"]})
