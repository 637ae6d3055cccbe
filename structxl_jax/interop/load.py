"""Loads whatever a MODEL argument names: a run directory, a released model's folder or a hub id."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator

from etils import epath

from structxl_jax.errors import InputError
from structxl_jax.files.paths import open_path, raise_if_outage
from structxl_jax.interop.architecture import read_architecture
from structxl_jax.interop.averaging import as_trained
from structxl_jax.interop.cross_encoder import cross_encoder_length, score_activation
from structxl_jax.interop.embedder import read_embedder
from structxl_jax.interop.families import family_named_in, family_of
from structxl_jax.interop.folder import ModelFolder, holds_weights, named_path, read_json
from structxl_jax.interop.model import (
    EXAMPLE_HASHES,
    HISTORY_KEY,
    HISTORY_VERSION,
    IDLE_KEYS,
    History,
    LoadedModel,
    Shrinking,
)
from structxl_jax.interop.tensors import to_params
from structxl_jax.interop.text_settings import tokenizer_length, truncation_side
from structxl_jax.interop.tokenizer import read_tokenizer
from structxl_jax.interop.weight_files import read_tensors
from structxl_jax.text.find_tokenizer import find_tokenizer
from structxl_jax.text.tokenizer import SETTINGS_FILE, Tokenizer


def load_model(model: epath.PathLike) -> LoadedModel:
    name = os.fspath(model)
    with _readable(name):
        if located := run_and_step(name):
            from structxl_jax.interop.runs import load_run  # it needs JAX, which `prepare` does without

            return load_run(name, *located)
        return _load_released(ModelFolder.open(name))


def tokenizer_of(name: str) -> Tokenizer:
    """The tokenizer of a vocabulary file, a token store or any MODEL. No weights are read."""
    with _readable(name):
        path = named_path(name)
        if located := run_and_step(name):
            return find_tokenizer(located[0])
        if path.is_dir():
            is_ours = any((folder / SETTINGS_FILE).exists() for folder in (path, path / "tokenizer"))
        else:
            is_ours = path.suffix in (".model", ".txt") or (path.exists() and not holds_weights(path))
        if is_ours:
            return find_tokenizer(path)
        folder = ModelFolder.open(name)
        if config_file := folder.find("config.json", "*config*.json"):
            family_named_in(read_json(config_file), _place(folder, config_file))
        return read_tokenizer(folder)


def kept_checkpoints(name: str) -> list[str]:
    """Each of a run's kept checkpoints as a MODEL."""
    from structxl_jax.training.runs.run import Run

    if not (steps := Run(name).checkpoints.kept_steps()):
        raise InputError(f"{name} has no kept checkpoint yet. Let the run reach one.")
    return [f"{name.rstrip('/')}/checkpoints/{step}" for step in steps]


def run_and_step(name: str) -> tuple[epath.Path, int | None] | None:
    """RUN stands for its best or newest checkpoint, and RUN/checkpoints/STEP for that one."""
    path = open_path(name)
    is_step = path.name.isdecimal() and path.parent.name == "checkpoints"
    run, step = (path.parent.parent, int(path.name)) if is_step else (path, None)
    return (run, step) if name and (run / "run.json").exists() else None


def _load_released(folder: ModelFolder) -> LoadedModel:
    config_file = folder.config_file()
    values, place = read_json(config_file), _place(folder, config_file)
    config, vocab_size = read_architecture(values, place)
    tokenizer = read_tokenizer(folder)
    if tokenizer.size > vocab_size:
        raise InputError(
            f"{folder.name}: the tokenizer has {tokenizer.size:,} pieces, but the embedding has only "
            f"{vocab_size:,} rows. Put the model's own vocabulary beside its config."
        )
    declared = family_of(config).declared_class(values)
    tensors = to_params(read_tensors(folder.weight_files()), config, vocab_size, declared, folder.name)
    model = LoadedModel(
        folder.name,
        config,
        tokenizer,
        tensors.params,
        revision=folder.revision,
        unused_tensors=tensors.unused,
        redundant_tensors=tensors.redundant,
        source_config=values,
        stated_length=tokenizer_length(folder),
        score_activation=score_activation(folder, values),
        truncation_side=truncation_side(folder),
        example_hashes=folder.first_of(EXAMPLE_HASHES).read_bytes() if folder.has(EXAMPLE_HASHES) else None,
    )
    has_head = bool(model.params.keys() - {"encoder", "pooler"})
    embedder = read_embedder(folder, model.trained_length, has_head)
    length = embedder and embedder.longest
    if {"pooler", "classifier"} <= model.params.keys():
        if embedder:
            embedder.require_supported()  # an unknown module may stand between the head and the score
        else:
            length = cross_encoder_length(folder, tokenizer)
    return dataclasses.replace(
        _with_history(model, place), embedder=embedder, stated_length=length or model.stated_length
    )


def _with_history(model: LoadedModel, place: object) -> LoadedModel:
    """Of an export of ours, unless its weights were changed since: transformers copies the key along."""
    if HISTORY_KEY not in model.source_config:
        return model
    try:
        stored = model.source_config[HISTORY_KEY]
        if stored["format_version"] == HISTORY_VERSION:
            shrinking = Shrinking(**stored["shrinking"]) if stored.get("shrinking") else None
            if not stored["history"]:
                is_student = shrinking and stored["fingerprint"] == model.fingerprint
                return dataclasses.replace(model, shrinking=shrinking) if is_student else model
            history = History(**stored["history"])
            trained = as_trained(model, history)
            is_unchanged = _has_fingerprint(trained, history, stored["fingerprint"])
            return (
                dataclasses.replace(trained, history=history, shrinking=shrinking) if is_unchanged else model
            )
    except (KeyError, TypeError) as error:
        raise InputError(f"{place}: the key {HISTORY_KEY} is damaged. Export the model again.") from error
    raise InputError(
        f"{place}: the export has format {stored['format_version']}, and this release reads "
        f"{HISTORY_VERSION}. Upgrade structxl-jax."
    )


def _has_fingerprint(model: LoadedModel, history: History, fingerprint: str) -> bool:
    idle = {key: history.config["model"][key] for key in IDLE_KEYS if key not in family_of(model.config).keys}
    with_idle = dataclasses.replace(model, config=dataclasses.replace(model.config, **idle))
    return fingerprint == model.fingerprint or fingerprint == with_idle.fingerprint


def _place(folder: ModelFolder, file: epath.Path) -> object:
    return folder.name if folder.revision else file


@contextlib.contextmanager
def _readable(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise_if_outage(error, name)
        raise InputError(f"{name} cannot be read: {error}. Restore access to it.") from error
