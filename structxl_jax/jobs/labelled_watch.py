"""`pretrain --labelled`: scores the frozen encoder on labelled sets while it trains."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from structxl_jax.config.schema import PretrainConfig
from structxl_jax.inference.text_encoder import TextEncoder
from structxl_jax.interop.load import load_model
from structxl_jax.interop.model import History, LoadedModel
from structxl_jax.jobs.evaluations.labelled import LabelledSet
from structxl_jax.jobs.initial_model import InitialModel
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.training.devices import hosts
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.runs.logs import LABELLED_PREFIX, METRICS, heldout_scores, read_lines
from structxl_jax.training.runs.run import Run
from structxl_jax.training.runs.state import Params

logger = logging.getLogger(__name__)

_OLD_VOCABULARY = " with the old vocabulary"
_NO_GAIN = (
    "%s is %.2f after the run, and was %.2f before it, so the run may not have paid. Fine-tune the initial "
    "model too, and keep the better one. More steps or more text may help."
)


@dataclasses.dataclass(frozen=True)
class LabelledWatch:
    sets: Sequence[LabelledSet]
    config: PretrainConfig
    tokenizer: Tokenizer
    initial: InitialModel | None
    placement: Placement

    def scores(self, step: int, params: Params) -> dict[str, float]:
        """A new vocabulary lowers the scores at first, so step 0 has the initial model's own too."""
        if not self.sets:
            return {}
        base = self.initial
        lineage = (base.name, None, None, base.trained_length) if base else ()
        history = History(step, dataclasses.asdict(self.config), [], {}, *lineage)
        models = {"": LoadedModel("the run", self.config.model, self.tokenizer, params, history=history)}
        if base and not step and base.record.get("new_vocabulary"):
            models[_OLD_VOCABULARY] = load_model(base.name)
        return {
            f"{LABELLED_PREFIX}{each.title}{suffix}": each.frozen(encoder)
            for suffix, model in models.items()
            for encoder in [TextEncoder(model, None, None, "auto", self.placement)]
            for each in self.sets
            if each.frozen
        }

    def summary(self, workdir: str, last: Mapping[str, Any]) -> dict[str, dict[str, float | None]]:
        """Each set's score before the run and after it. None where the run had not been given the set."""

        def first_scores() -> dict[str, Any]:
            lines = read_lines(Run(workdir).path / METRICS)
            return heldout_scores(lines[0]) if lines and not lines[0]["step"] else {}

        first, summary = hosts.on_first_host(first_scores), {}
        for each in self.sets:
            key = LABELLED_PREFIX + each.title
            before, after = first.get(key + _OLD_VOCABULARY, first.get(key)), last.get(key)
            summary[each.title] = {"before": before, "after": after, "examples": each.scored}
            if after is None:
                logger.warning("%s had finished before it was given %s. Use `finetune`.", workdir, each.title)
            elif before is not None and after <= before:
                logger.warning(_NO_GAIN, each.title, after, before)
        return summary
