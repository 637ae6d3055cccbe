"""Creates, claims and reads a run directory (docs/run-format.md)."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from etils import epath

from structxl_jax.config.keys import dotted
from structxl_jax.config.schema import may_change_on_resume
from structxl_jax.errors import InputError, first_line
from structxl_jax.files.paths import (
    PARTIAL,
    flush_tree,
    names_in,
    open_path,
    raise_if_outage,
    replacing,
    write_json,
    writing,
)
from structxl_jax.text.find_tokenizer import load_tokenizer
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.training import upgrade
from structxl_jax.training.devices import hosts
from structxl_jax.training.runs import lock
from structxl_jax.training.runs.checkpoint_folder import CheckpointFolder
from structxl_jax.training.runs.state import Params
from structxl_jax.training.runs.stored_config import DESCRIPTION, FORMAT_VERSION

Config = TypeVar("Config")

TOKENIZER, CHECKPOINTS = "tokenizer", "checkpoints"
_IGNORED = (lock.LOCK, "lost+found", ".DS_Store")


class RecordedData(NamedTuple):
    """One of the run's data sets. The path is only informative: the data may move."""

    fingerprint: str
    weight: float
    path: str


class RunSpec(NamedTuple):
    """What identifies a run. A resume must have the same config and data."""

    kind: str  # the command that trains it
    config: Any  # a frozen dataclass that config.keys.build can make
    sources: Sequence[RecordedData]
    tokenizer: Tokenizer
    facts: Mapping[str, Any]  # anything in JSON, written once
    config_name: str | None = None  # the shipped config that it starts from; empty for none
    files: Mapping[str, bytes] = {}  # to keep with the run, by their paths in it


def contents(folder: epath.Path) -> list[str]:
    """The folder's entries, without the lock, partial files and those of the operating system."""
    return [name for name in names_in(folder) if name not in _IGNORED and not name.endswith(PARTIAL)]


def is_run(path: epath.PathLike) -> bool:
    return (open_path(path) / DESCRIPTION).exists()


class Run:
    """An existing run, opened to be read. It takes no lock and changes nothing."""

    def __init__(self, path: epath.PathLike) -> None:
        self.path = open_path(path)
        self.checkpoints = CheckpointFolder(self.path / CHECKPOINTS)
        file = self.path / DESCRIPTION
        try:
            description = json.loads(file.read_bytes())
            if (version := description["format_version"]) != FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has run format {version}, and this StructXL reads format {FORMAT_VERSION}. "
                    "Upgrade structxl-jax."
                )
            self.kind: str = description["kind"]
            self.config_values: dict[str, Any] = dict(description["config"])
            self.sources = [RecordedData(**source) for source in description["data"]]
            self.facts: dict[str, Any] = description["facts"]
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{self.path} is not a run directory: it has no {DESCRIPTION}. Give a run's --workdir."
            ) from None
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise_if_outage(error, file)
            raise InputError(
                f"{file} cannot be read ({type(error).__name__}: {first_line(error)}). "
                "Restore it, or use another run directory."
            ) from error

    def config(self, kind: type[Config]) -> Config:
        """The config that the run began with."""
        return upgrade.config(kind, self.config_values)

    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.path / TOKENIZER)

    def params(self, step: int | None = None) -> tuple[int, Params]:
        """A step (by default the best, or the newest intact one) and its verified parameters, in NumPy."""
        from structxl_jax.training.runs.restoring import read_params  # orbax is slow to import

        best = self.checkpoints.best_steps(self.checkpoints.steps()) if step is None else []
        return read_params(self.checkpoints, best[-1] if best else step)


class Claim(NamedTuple):
    """A run that this job alone may write to."""

    run: Run
    config: Any  # as it is now, which may differ from the stored one in keys of execution
    check: Callable[[], None]  # raises if another trainer has taken the directory over


@contextlib.contextmanager
def claim_run(path: epath.PathLike, spec: RunSpec) -> Iterator[Claim]:
    """Creates the run or checks that it matches `spec`, and locks it. Every host must enter.

    A refusal leaves the folder unchanged.
    """
    folder = open_path(path)
    checks: list[Callable[[], None]] = [lambda: None]
    with contextlib.ExitStack() as stack:

        def claim() -> None:
            _is_this_run(folder, spec)
            make_workdir(folder)
            with writing(folder):
                checks.append(stack.enter_context(lock.held(folder)))
                _prepare(folder, spec)

        hosts.on_first_host(claim)
        if not all(hosts.gather(is_run(folder))):
            raise InputError(f"not every host sees {folder}. Give a --workdir on gs:// or a shared disk.")
        yield Claim(Run(folder), spec.config, checks[-1])


def make_workdir(folder: epath.Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise_if_outage(error, folder)
        raise InputError(
            f"{folder} cannot be created: {first_line(error)}. Give another --workdir."
        ) from error


def _prepare(folder: epath.Path, spec: RunSpec) -> None:
    if not _is_this_run(folder, spec):  # asked again under the lock: another trainer may have been quicker
        description = {
            "format_version": FORMAT_VERSION,
            "kind": spec.kind,
            "config_name": spec.config_name,
            "config": dataclasses.asdict(spec.config),
            "data": [source._asdict() for source in spec.sources],
            "facts": dict(spec.facts),
        }
        write_json(folder / DESCRIPTION, description)
    # Until there is a checkpoint, the tokenizer may be one that a killed start left half written.
    checkpoints = CheckpointFolder(folder / CHECKPOINTS)
    if not checkpoints.names() or not names_in(folder / TOKENIZER):
        (folder / TOKENIZER).mkdir(exist_ok=True)
        spec.tokenizer.save(folder / TOKENIZER)
        flush_tree(folder / TOKENIZER)
        for name, content in spec.files.items():
            with replacing(folder / name) as file:
                file.write(content)
        checkpoints.path.mkdir(exist_ok=True)
    checkpoints.remove_leftovers()


def _is_this_run(folder: epath.Path, spec: RunSpec) -> bool:
    """False for a folder that is empty or not there. Anything else that is not this run is refused."""
    try:
        names = contents(folder)
    except OSError as error:
        raise_if_outage(error, folder)
        raise InputError(f"{folder} cannot be used: {first_line(error)}. Give another --workdir.") from error
    if not names:
        return False
    if DESCRIPTION not in names:
        raise InputError(
            f"{folder} is not empty (it holds {names[0]}) and is not a run directory (it has no "
            f"{DESCRIPTION}). Give a new or empty --workdir."
        )
    run = Run(folder)
    if run.kind != spec.kind:
        raise InputError(
            f"{folder} holds a run of `{run.kind}`, not of `{spec.kind}`. Give another --workdir."
        )
    differences = [
        f"{key} is {stored!r} there and {given!r} here"
        for key, (stored, given) in changed_keys(run, spec.config).items()
        if not may_change_on_resume(key)
    ]
    if [source[:2] for source in run.sources] != [source[:2] for source in spec.sources]:
        differences.append(f"the data is {_listed(run.sources)} there and {_listed(spec.sources)} here")
    if differences:
        raise InputError(
            f"{folder} holds another run: {'; '.join(differences)}. "
            "Give the same settings to resume it, or another --workdir for a new run."
            + f" To go on with other settings, also give --from {folder}."
            * (spec.kind == "pretrain")
        )
    return True


def changed_keys(run: Run, config: Any) -> dict[str, tuple[Any, Any]]:
    """The dotted keys that differ, each with its stored value and its value in `config`."""
    stored, given = dotted(run.config(type(config))), dotted(config)
    return {key: (stored[key], value) for key, value in given.items() if stored[key] != value}


def _listed(sources: Sequence[RecordedData]) -> str:
    return ", ".join(f"{s.path} (fingerprint {s.fingerprint[:12]}, weight {s.weight:g})" for s in sources)
