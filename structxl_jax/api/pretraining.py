"""`structxl_jax.pretrain`"""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from structxl_jax.api.arguments import Name, Overrides, Result, as_keys, as_name, as_names
from structxl_jax.api.messages import messages
from structxl_jax.config import PretrainConfig
from structxl_jax.data.lanes import WeightedStore
from structxl_jax.data.mixture import open_sources
from structxl_jax.errors import InputError
from structxl_jax.objectives.used_keys import refuse_unused_in_pretraining
from structxl_jax.runs.beginning import run_beginning
from structxl_jax.settings import Settings

if TYPE_CHECKING:
    from structxl_jax.experiment.initial_model import InitialModel

logger = logging.getLogger(__name__)


@messages()
def pretrain(
    config: Name,
    data: Name | Iterable[Name],
    workdir: Name,
    *,
    init: Name | None = None,
    from_run: Name | None = None,
    overrides: Overrides = None,
) -> Result:
    """Pretrains a model in `workdir`, or resumes the run there. Returns its held-out scores.

    Args:
        config: a recipe with its size, such as `xlnet:tiny`, or a config file.
        data: a token store or several, each as `STORE` or `STORE:WEIGHT`.
        init: a model whose weights the run starts from.
        from_run: a run or its checkpoint to go on from, with its optimizer and its place in the data.
        overrides: config keys, as `{"train.steps": 500}`.
    """
    # Wrong input is refused before JAX is loaded, as far as that can be told without the initial model.
    settings = Settings.load(PretrainConfig, "pretrain", as_name("config", config), as_keys(overrides))
    workdir = as_name("workdir", workdir)
    begun = run_beginning(workdir, "pretrain")
    if init is not None and from_run is not None:
        raise InputError("--from has weights of its own. Give either it or --init.")
    if init is None and from_run is None:
        chosen = settings.resuming(begun).announced()
    sources = open_sources(as_names("data", data))

    from structxl_jax.api.progress import training_progress
    from structxl_jax.devices import hosts
    from structxl_jax.experiment import pretraining
    from structxl_jax.experiment.initial_model import InitialModel
    from structxl_jax.experiment.parent import Parent

    hosts.start_jax()
    initial, parent = None, Parent.of(None if from_run is None else as_name("from_run", from_run), workdir)
    if parent and from_run is not None:
        chosen = settings.resuming(begun or run_beginning(parent.path, "pretrain")).announced()
    if init is not None:
        initial = InitialModel.open(as_name("init", init), sources, workdir)
        chosen = settings.continuing(initial).resuming(begun).announced()
        if not begun and "seed" not in settings.given and (seed := _unused_seed(initial, sources, chosen)):
            logger.info(
                "%s was trained on this data, so the run takes seed=%d and does not repeat its batches. "
                "To keep its optimizer too, give --from in the place of --init.",
                *(initial.name, seed),
            )
            chosen = dataclasses.replace(chosen, seed=seed)
    if not begun:  # a run resumes by the command that began it
        refuse_unused_in_pretraining(settings.asked, chosen)
    with training_progress() as observer:
        return pretraining.pretrain(chosen, sources, workdir, observer, initial, settings.origin, parent)


def _unused_seed(initial: "InitialModel", sources: Sequence[WeightedStore], config: PretrainConfig) -> int:
    """0 where the config's will do. Seeds rise along a chain of such runs, so that none comes twice."""
    if not (history := initial.loaded.history if initial.loaded else None):
        return 0
    same_data = [own["fingerprint"] for own in history.data] == [own.store.fingerprint for own in sources]
    return history.config["seed"] + 1 if same_data and history.config["seed"] >= config.seed else 0
