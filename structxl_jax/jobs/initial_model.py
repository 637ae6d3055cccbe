"""The model that a run starts from. It is part of what the run is, but a resume can do without it."""

import dataclasses
import hashlib
import logging
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from etils import epath

from structxl_jax.config.keys import flatten
from structxl_jax.config.schema import ModelConfig
from structxl_jax.data.labelled.features import Feature
from structxl_jax.data.lanes import WeightedStore
from structxl_jax.errors import InputError
from structxl_jax.files.paths import is_remote, names_in
from structxl_jax.interop.families.family import TASK_HEADS
from structxl_jax.interop.folder import named_path
from structxl_jax.interop.load import load_model
from structxl_jax.interop.model import LoadedModel
from structxl_jax.interop.runs import INIT_FACT, embedder_of_run
from structxl_jax.interop.task_heads import trained_head
from structxl_jax.interop.tensors import class_for, to_tensors
from structxl_jax.interop.weight_files import Tensors
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.embedding import DENSE
from structxl_jax.tasks.finetuning import FinetuningTask
from structxl_jax.tasks.kinds.kind import Kind
from structxl_jax.tasks.pretraining import PretrainingTask
from structxl_jax.training import upgrade
from structxl_jax.training.devices import hosts
from structxl_jax.training.runs import run
from structxl_jax.training.runs.checkpoint_folder import RECORD
from structxl_jax.training.runs.state import Params

logger = logging.getLogger(__name__)

# The end of a tensor's name, which a listing leaves out.
_DETAIL = (
    r"(?<=\.layer\.).*|(?<=\.layers\.).*|(?<=\.embeddings\.).*|(?<=\.predictions\.).*|(?<=\.)(weight|bias)$"
)
_KEPT = "The model's trained head fits this task, and is kept. --config.task.head=fresh starts a new one."


@dataclasses.dataclass
class InitialModel:
    name: str
    record: dict[str, Any]  # what run.json keeps of it
    loaded: LoadedModel | None = None  # until the weights are taken, and never on a resume
    is_whole: bool = False  # once the weights are taken: whether they could do the task as they came

    @classmethod
    def open(cls, name: str, sources: Sequence[WeightedStore], workdir: str) -> "InitialModel":
        """The token stores, if there are any, must have been made with the model's tokenizer."""
        existing = run.Run(workdir) if run.is_run(workdir) else None
        recorded = existing.facts.get(INIT_FACT) if existing else None
        place = str(Path(name).resolve()) if Path(name).exists() else name
        if existing and not recorded:
            raise _another_run(workdir, None, name)
        names = {place, str(Path(name).resolve())}
        if existing and recorded and names & _names_of(recorded) and existing.checkpoints.steps():
            hosts.on_first_host(lambda: require_unchanged(name, recorded, workdir))
            initial = cls(name, recorded)
        else:
            stamp = file_stamp(name)
            model = load_model(name)
            if recorded and recorded["fingerprint"] != model.fingerprint:
                raise _another_run(workdir, recorded, f"{name} (fingerprint {model.fingerprint[:12]})")
            for store, _ in sources[:1]:
                model.require_tokenizer_of(store.path, store.tokenizer)
            record = {
                "name": place,
                "revision": model.revision,
                "fingerprint": model.fingerprint,
                "stamp": stamp,
                "step": model.history.step if model.history else None,
            }
            facts = {own: getattr(model, own) for own in ("vocab_size", "trained_length", "score_activation")}
            initial = cls(name, record | facts | {"model": dataclasses.asdict(model.config)}, model)
        if len(set(hosts.gather(initial.record["fingerprint"]))) > 1:
            raise InputError(f"{name} is not the same model on every host. Give one that all of them share.")
        return initial

    @property
    def config(self) -> ModelConfig:
        return upgrade.model_config(self.record["model"])

    @property
    def vocab_size(self) -> int:
        return self.record["vocab_size"]

    @property
    def trained_length(self) -> int:
        return self.record.get("trained_length", self.config.fitted_length(sys.maxsize))

    def embedder(self, workdir: str) -> Embedder | None:
        return (
            self.loaded.embedder
            if self.loaded
            else embedder_of_run(workdir, run.Run(workdir).path, self.config)
        )

    def take_params(
        self,
        task: PretrainingTask | FinetuningTask,
        kind: Kind | None = None,
        features: Sequence[Feature] = (),
    ) -> Params:
        """The model's modules where their shapes suit the task. A task's head must suit the kind too."""
        model, self.loaded = self.loaded or load_model(self.name), None
        key = jax.random.key(task.config.seed)
        wanted = jax.eval_shape(task.init_params, key)
        offered = {module: tree for module, tree in model.params.items() if module not in TASK_HEADS}
        if (
            kind
            and isinstance(task, FinetuningTask)
            and (head := trained_head(model))
            and len(model.params) > 1
        ):
            kept = kind.inherited(model.params, head) if task.config.task.head == "keep" else {}
            kept = {module: kept[module] for module in TASK_HEADS if module in kept and module in wanted}
            logger.info(
                _KEPT if kept else "The model's trained head is not used: the run starts a fresh one."
            )
            offered |= kept
        loaded = {
            module: tree
            for module, tree in offered.items()
            if module in wanted and _shapes(tree) == _shapes(wanted[module])
        }
        if "pooler" not in loaded:
            loaded.pop("sentence_head", None)  # it would read a pooler that it was not trained with
        absent = wanted.keys() - loaded.keys()
        self.is_whole = absent <= {DENSE}
        # Under jit, only the modules that are returned are drawn.
        fresh = jax.device_get(jax.jit(lambda key: _only(task.init_params(key), absent))(key))
        _report(model, loaded, _only(fresh, absent - {DENSE}))  # those start as the embedder's
        return loaded | dict(kind.started(fresh, features) if kind else fresh)


def file_stamp(name: str) -> str | None:
    """Changes whenever the model's files do, and reads none of them. None where the path does not exist."""
    path = named_path(name)
    if not path.exists():
        return None
    files = [path]
    if path.is_dir():
        checkpoints = path / run.CHECKPOINTS
        folders = [path / RECORD, *(checkpoints / step / RECORD for step in names_in(checkpoints))]
        files = [folder / own for folder in (path, *folders) for own in names_in(folder)]
    states = [(file.name, _size_and_time(file)) for file in files if not file.is_dir()]
    return hashlib.sha256(repr(states).encode()).hexdigest()[:32]


def _size_and_time(file: epath.Path) -> tuple[int, float]:
    if is_remote(file):
        return file.stat().length, file.stat().mtime
    # Unlike the time of modification, that of the last change cannot be copied along.
    return (status := Path(file).stat()).st_size, status.st_ctime_ns


def require_unchanged(name: str, recorded: Mapping[str, Any], workdir: str) -> None:
    """The weights are read only if their files were touched. A model that is gone is not needed."""
    try:
        if file_stamp(name) in (None, recorded.get("stamp")):
            return
        fingerprint = load_model(name).fingerprint
    except (InputError, OSError):
        return
    if fingerprint != recorded["fingerprint"]:
        is_run = recorded.get("step") is not None and run.is_run(name)
        cure = f"give --init {name}/checkpoints/{recorded['step']}" if is_run else "put the old ones back"
        raise InputError(
            f"{workdir} holds another run: it started from {name} when that had other weights (fingerprint "
            f"{recorded['fingerprint'][:12]}, now {fingerprint[:12]}). Give another --workdir to start from "
            f"the new ones, or {cure} to resume."
        )


def _names_of(recorded: Mapping[str, Any]) -> set[str]:
    """A run may have gone on since, and dropped the checkpoint that it then stood for."""
    return {recorded["name"], f"{recorded['name']}/checkpoints/{recorded.get('step')}"}


def require_fresh_start(workdir: str) -> None:
    """Refuses to resume, without --init, a run that began with it."""
    if run.is_run(workdir) and (recorded := run.Run(workdir).facts.get(INIT_FACT)):
        raise _another_run(workdir, recorded, "random weights")


def _another_run(workdir: str, recorded: Mapping[str, Any] | None, given: str) -> InputError:
    began = (
        f"{recorded['name']} (fingerprint {recorded['fingerprint'][:12]})" if recorded else "random weights"
    )
    cure = "Give the same --init" if recorded else "Drop --init"
    return InputError(
        f"{workdir} holds another run: it started from {began}, not from {given}. "
        f"{cure} to resume it, or give another --workdir for a new run."
    )


def _only(params: Params, modules: Iterable[str]) -> Params:
    return {module: params[module] for module in modules}


def _shapes(tree: Params) -> Params:
    return jax.tree.map(lambda leaf: leaf.shape, tree)


def _report(model: LoadedModel, loaded: Params, fresh: Params) -> None:
    def named(params: Params, among: Params) -> Tensors:
        """A tensor's name may depend on the heads beside it."""
        return (
            to_tensors(params, model.config, class_for(among))
            if model.config.family_name
            else flatten(params)
        )

    encoder, now = {"encoder": loaded["encoder"]}, loaded | fresh
    left = {module: tree for module, tree in model.params.items() if module not in loaded}
    taken, started, spare = (
        named(loaded, now),
        named(encoder | fresh, now),
        named(encoder | left, model.params),
    )
    shared = named(encoder, now).keys()
    groups = {
        "loaded": taken,
        "fresh": {name: started[name] for name in started.keys() - shared},
        "unused": {name: spare[name] for name in spare.keys() - shared} | model.unused_tensors,
    }
    logger.info("Starting from %s:", model.name)
    for label, tensors in groups.items():
        stems = {re.sub(_DETAIL, "*", n) for n in tensors}
        values = sum(math.prod(tensor.shape) for tensor in tensors.values())
        listing = f"{len(tensors)} tensors, {values:,} values: {', '.join(sorted(stems))}"
        logger.info("  %-7s %s", label, listing if tensors else "none")
