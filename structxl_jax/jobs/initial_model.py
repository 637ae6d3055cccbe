"""The model that `--init` names. A run records its fingerprint, so a resume need not load it."""

import dataclasses
import functools
import hashlib
import logging
import math
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from etils import epath
from jax.experimental import multihost_utils

from structxl_jax.config.keys import flatten
from structxl_jax.config.schema import ModelConfig
from structxl_jax.data.labelled.features import Feature
from structxl_jax.data.mixture import WeightedStore
from structxl_jax.errors import InputError
from structxl_jax.files.paths import is_remote, names_in
from structxl_jax.interop.families.family import TASK_HEADS
from structxl_jax.interop.folder import named_path
from structxl_jax.interop.load import load_model
from structxl_jax.interop.model import LoadedModel
from structxl_jax.interop.runs import INIT_FACT, embedder_of_run
from structxl_jax.interop.task_heads import trained_head
from structxl_jax.interop.tensors import class_for, to_tensors
from structxl_jax.interop.vocabulary import VOCABULARY_WEIGHTS, with_vocabulary_of
from structxl_jax.interop.weight_files import Tensors
from structxl_jax.models.pooling import DENSE
from structxl_jax.tasks.base import FinetuningTask
from structxl_jax.tasks.embedder import Embedder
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
    is_whole: bool = False  # once the weights are taken: whether the task needed no fresh module

    @classmethod
    def of(cls, model: LoadedModel, stamp: str | None = None) -> "InitialModel":
        """From a model in memory, which need not have files."""
        record = {
            "name": _resolved(model.name),
            "revision": model.revision,
            "fingerprint": model.fingerprint,
            "stamp": stamp,
            "step": model.step,
            "vocab_size": model.vocab_size,
            "trained_length": model.trained_length,
            "has_token_head": model.has_token_head,
            "score_activation": model.score_activation,
            "model": dataclasses.asdict(model.config),
        }
        return cls(model.name, record, model)

    @classmethod
    def open(
        cls, name: str, sources: Sequence[WeightedStore], workdir: str, new_vocabulary: bool = False
    ) -> "InitialModel":
        """Refuses a model that the run in `workdir` did not start from, or whose tokenizer a store lacks."""
        existing = run.Run(workdir) if run.is_run(workdir) else None
        recorded = existing.facts.get(INIT_FACT) if existing else None
        if existing and not recorded:
            raise _another_run(workdir, None, name)
        if recorded and recorded.get("new_vocabulary", False) != new_vocabulary:
            began, cure = ("without", "Drop") if new_vocabulary else ("with", "Add")
            raise InputError(
                f"{workdir} holds another run: it began {began} --new-vocabulary. {cure} that flag to resume "
                "it, or give another --workdir for a new run."
            )
        is_same_name = recorded and {_resolved(name), str(Path(name).resolve())} & _names_of(recorded)
        if existing and recorded and is_same_name and existing.checkpoints.steps():
            hosts.on_first_host(lambda: require_unchanged(name, recorded, workdir))
            initial = cls(name, recorded)
        else:
            stamp, model = file_stamp(name), load_model(name).for_training()
            if recorded and recorded["fingerprint"] != model.fingerprint:
                raise _another_run(workdir, recorded, f"{name} (fingerprint {model.fingerprint[:12]})")
            initial = cls.of(model, stamp)
            if new_vocabulary:
                initial = initial._with_vocabulary_of(model, sources)
            elif sources:
                cure = ", or add --new-vocabulary to move the model to the store's tokenizer"
                model.require_tokenizer_of(sources[0].store.path, sources[0].store.tokenizer, cure)
        initial.require_same_on_hosts()
        return initial

    def require_same_on_hosts(self) -> None:
        if len(set(hosts.gather(self.record["fingerprint"]))) > 1:
            raise InputError(
                f"{self.name} is not the same model on every host. Give one that all of them share."
            )

    def _with_vocabulary_of(self, model: LoadedModel, sources: Sequence[WeightedStore]) -> "InitialModel":
        """The fingerprint stays that of the model's files, which a resume compares."""
        if model.tokenizer.gives_same_ids(sources[0].store.tokenizer):
            raise InputError(
                f"--new-vocabulary: {sources[0].store.path} has the tokenizer of {model.name} already. Drop "
                "the flag, or prepare the text with --vocab-size in the place of --tokenizer."
            )
        moved = with_vocabulary_of(model, sources)
        # An SVD rounds differently on other processors, and all hosts must start from the same weights.
        encoder = moved.params["encoder"]
        encoder["token_embedding"] = multihost_utils.broadcast_one_to_all(encoder["token_embedding"])
        shape = {"vocab_size": moved.vocab_size, "model": dataclasses.asdict(moved.config)}
        return InitialModel(self.name, self.record | shape | {"new_vocabulary": True}, moved)

    @property
    def config(self) -> ModelConfig:
        return upgrade.model_config(self.record["model"])

    @property
    def vocab_size(self) -> int:
        return self.record["vocab_size"]

    @property
    def trained_length(self) -> int:
        return self.record.get("trained_length", self.config.fitted_length(sys.maxsize))

    @property
    def has_token_head(self) -> bool:
        return self.record.get("has_token_head", True)

    def embedder(self, workdir: str) -> Embedder | None:
        return (
            self.loaded.embedder
            if self.loaded
            else embedder_of_run(workdir, run.Run(workdir).path, self.config)
        )

    def with_pooling(self, task: FinetuningTask) -> FinetuningTask:
        """A head that is kept reads what it was trained on. On a resume, the task has the run's head."""
        if not self.loaded:
            return task
        if (trained := trained_head(self.loaded)) and "classifier" in _inherited_head(self.loaded, task):
            averages = trained.averages
        else:
            averages = task.fits_head and task.data.long_text != "memory"
        return dataclasses.replace(task, head=dataclasses.replace(task.head, averages=averages))

    def new_weights(self, task: Any) -> list[str]:
        """The names of those that the model has not trained. The record keeps them for a resume."""
        if self.loaded:
            wanted = _init_params.eval_shape(task, jax.random.key(0))
            fresh = wanted.keys() - _kept(self.loaded, {}, wanted).keys()
            moved = VOCABULARY_WEIGHTS if self.record.get("new_vocabulary") else ()
            self.record["new_weights"] = sorted({*fresh, *moved})
        return self.record.get("new_weights", [])

    def take_params(self, task: Any, seed: int) -> Params:
        """For any hashable task: the model's modules that fit it, and fresh ones for the rest.

        A fine-tuned head is not taken.
        """
        model, key = self._take(), jax.random.key(seed)
        kept, fresh = self._kept_and_fresh(model, {}, task, key)
        return kept | fresh

    def take_finetuning_params(self, task: FinetuningTask, seed: int, features: Sequence[Feature]) -> Params:
        """As `take_params`, with the model's trained head if the task can go on with it."""
        model, key, head = self._take(), jax.random.key(seed), {}
        if trained_head(model) and len(model.params) > 1:
            inherited, wanted = _inherited_head(model, task), _init_params.eval_shape(task, key)
            head = {
                module: inherited[module] for module in TASK_HEADS if module in inherited and module in wanted
            }
            logger.info(
                _KEPT if head else "The model's trained head is not used: the run starts a fresh one."
            )
        kept, fresh = self._kept_and_fresh(model, head, task, key)
        return kept | task.started_head(fresh, features)

    def _take(self) -> LoadedModel:
        """Lets go of the host's copy of the weights."""
        model, self.loaded = self.loaded or load_model(self.name), None
        return model

    def _kept_and_fresh(
        self, model: LoadedModel, head: Params, task: Any, key: jax.Array
    ) -> tuple[Params, Params]:
        wanted = _init_params.eval_shape(task, key)
        kept = _kept(model, head, wanted)
        absent = frozenset(wanted.keys() - kept.keys())
        fresh = jax.device_get(_fresh_modules(task, absent, key)) if absent else {}
        # Dense layers start as the embedder's.
        random = {module: tree for module, tree in fresh.items() if module != DENSE}
        self.is_whole = not random
        _report(model, kept, random)
        return kept, fresh


def _kept(model: LoadedModel, head: Params, wanted: Params) -> Params:
    offered = {module: tree for module, tree in model.params.items() if module not in TASK_HEADS} | head
    kept = {
        module: tree
        for module, tree in offered.items()
        if module in wanted and _shapes(tree) == _shapes(wanted[module])
    }
    if "pooler" not in kept:
        kept.pop("sentence_head", None)  # it would read a pooler that it was not trained with
    return kept


def _inherited_head(model: LoadedModel, task: FinetuningTask) -> Params:
    trained = trained_head(model) if task.config.head == "keep" else None
    return task.inherited_head(model.params, trained) if trained else {}


@functools.partial(jax.jit, static_argnums=0)
def _init_params(task: Any, key: jax.Array) -> Params:
    return task.init_params(key)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fresh_modules(task: Any, modules: frozenset[str], key: jax.Array) -> Params:
    """Under jit, only the modules that are returned are drawn."""
    return {module: tree for module, tree in _init_params(task, key).items() if module in modules}


def _resolved(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).exists() else name


def file_stamp(name: str) -> str | None:
    """Changes whenever the model's files do, and reads none of them. None where the path does not exist."""
    path = named_path(name)
    if not path.exists():
        return None
    files = [path]
    if path.is_dir():
        checkpoints = path / run.CHECKPOINTS
        folders = [path / RECORD, *(checkpoints / step / RECORD for step in names_in(checkpoints))]
        files = [folder / entry for folder in (path, *folders) for entry in names_in(folder)]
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
    """The initial run may have trained on since, so its checkpoint of that time is a name for it too."""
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
