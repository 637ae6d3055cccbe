"""`structxl_jax.finetune`"""

from structxl_jax.api.arguments import Name, Overrides, Result, Table, as_examples, as_keys, as_name
from structxl_jax.api.messages import messages
from structxl_jax.finetune_config import FinetuneConfig, TaskSetup
from structxl_jax.interop.runs import stored_sets
from structxl_jax.runs.beginning import run_beginning
from structxl_jax.runs.run import Run, is_run
from structxl_jax.settings import Settings
from structxl_jax.tasks.sets import read_training_sets
from structxl_jax.tasks.used_keys import refuse_unused_in_training


@messages()
def finetune(
    config: Name,
    data: Table,
    init: Name,
    workdir: Name,
    *,
    dev: Table | None = None,
    overrides: Overrides = None,
) -> Result:
    """Trains `init` on labelled examples in `workdir`, or resumes the run there.

    Returns the dev scores of the step that they picked, and as `test_accuracy` and so on that step's scores
    on the data's test set, if it has one with labels.

    Args:
        config: a task, such as `classify`, or a config file.
        data: a file, a data set's folder, a list of dicts, a DataFrame or a Dataset.
        init: a run, a model's folder or a hub id.
        dev: the same kind of thing as `data`. By default its dev set, or a share of it.
        overrides: config keys, as `{"train.epochs": 5}`.
    """
    # Wrong input is refused before the model is loaded, as far as that can be told without it.
    init, workdir = as_name("init", init), as_name("workdir", workdir)
    settings = Settings.load(FinetuneConfig, "finetune", as_name("config", config), as_keys(overrides))
    settings = settings.resuming(run_beginning(workdir, "finetune"))
    setup = settings.part(TaskSetup)
    dev_set = None if dev is None else as_examples("dev", dev)
    stored = stored_sets(Run(workdir)) if is_run(workdir) else None
    sets = read_training_sets(as_examples("data", data), dev_set, setup.task, setup.data, stored)
    refuse_unused_in_training(settings, sets.kind, sets.makes_dev_set)

    from structxl_jax.api.progress import training_progress
    from structxl_jax.devices import hosts
    from structxl_jax.experiment import finetuning
    from structxl_jax.experiment.testing import score_test_set

    hosts.start_jax()
    with training_progress() as observer:
        scores = finetuning.finetune(settings, sets, init, workdir, observer)
    return scores | score_test_set(sets, setup, workdir)
