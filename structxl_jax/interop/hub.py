"""Fetches a model's files from the Hugging Face hub into its cache, or finds them there."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils import http_backoff, tqdm, validate_repo_id

from structxl_jax.errors import InputError, Outage, first_line
from structxl_jax.files.paths import raise_if_outage

_SMALL_FILES = [
    "*config.json",
    "*vocab.txt",
    "spiece.model",
    "tokenizer.json",
    "added_tokens.json",
    "special_tokens_map.json",
    "vocab.json",
    "merges.txt",
    "modules.json",
    "config_sentence_transformers.json",
    "*.index.json",
]
_IN_SUBFOLDERS = ["*/*"]


class _NoProgressBar(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


def is_hub_id(name: str) -> bool:
    try:
        validate_repo_id(name)
    except errors.HFValidationError:
        return False
    return True


def fetch_snapshot(hub_id: str) -> Path:
    """Downloads the config and tokenizer files into the cache. The folder's name is the commit."""
    options: dict[str, Any] = {"allow_patterns": _SMALL_FILES, "ignore_patterns": _IN_SUBFOLDERS}
    with _translated_errors(hub_id):
        try:
            folder = huggingface_hub.snapshot_download(hub_id, tqdm_class=_NoProgressBar, **options)
        except Exception as error:
            if not _is_outage(hub_id, error):
                raise
            # The client retries the download of a file, but not the request that looks a model up.
            http_backoff("GET", f"{huggingface_hub.constants.ENDPOINT}/api/models/{hub_id}")
            folder = huggingface_hub.snapshot_download(hub_id, tqdm_class=_NoProgressBar, **options)
    return Path(str(folder))


def fetch(hub_id: str, commit: str, file: str) -> bool:
    """Downloads one more file into the snapshot. False if the model has no such file."""
    with _translated_errors(hub_id):
        try:
            huggingface_hub.hf_hub_download(hub_id, file, revision=commit)
        except errors.RemoteEntryNotFoundError:
            return False
    return True


def cached_listing(hub_id: str, commit: str) -> set[str] | None:
    """The names of the model's files. None if the cache was filled a file at a time, as by transformers."""
    try:
        return {file.path for file in huggingface_hub.get_cached_repo_tree(hub_id, revision=commit)}
    except errors.CachedRepoTreeNotFoundError:
        return None


def was_looked_up(hub_id: str, commit: str, file: str) -> bool:
    """Whether the cache has the file, or has recorded that the model lacks it."""
    return huggingface_hub.try_to_load_from_cache(hub_id, file, revision=commit) is not None


@contextlib.contextmanager
def _translated_errors(hub_id: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError as error:
        raise InputError(
            f"{hub_id}: the model is gated. Accept its terms on the hub, and log in with `hf auth login`."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(
            f"{hub_id}: no such file or folder, and the hub shows no model of that name. "
            "Check the spelling; for a private model, log in with `hf auth login`."
        ) from error
    except Exception as error:  # the client's transport errors have no common base across its releases
        hub, cause = huggingface_hub.constants.ENDPOINT, first_line(_root_cause(error)).rstrip(".")
        if _is_outage(hub_id, error):
            why = f"it is no file or folder, and it cannot be fetched from the hub at {hub} ({cause})"
            raise Outage(hub_id, why) from error
        raise_if_outage(error, huggingface_hub.constants.HF_HUB_CACHE)
        raise InputError(
            f"{hub_id}: no such file or folder, and it cannot be fetched from the hub at {hub} ({cause}). "
            "Check the name, or download the model elsewhere and give its folder."
        ) from error


def _root_cause(error: BaseException) -> BaseException:
    return (isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__) or error


def _is_outage(hub_id: str, error: Exception) -> bool:
    if "/" in hub_id and Path(hub_id).parent.is_dir():
        return False  # probably a mistyped path, such as runs/frist
    if isinstance(reason := _root_cause(error), errors.HfHubHTTPError):
        return reason.response.status_code in (408, 429) or reason.response.status_code >= 500
    is_local = isinstance(reason, OSError) and reason.errno is not None  # the cache's disk
    return not is_local and not huggingface_hub.constants.HF_HUB_OFFLINE
