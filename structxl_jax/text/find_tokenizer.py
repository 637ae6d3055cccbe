"""Loads a saved tokenizer, or finds the one that a user's path names."""

import json
import logging
import re

from etils import epath

from structxl_jax.errors import InputError
from structxl_jax.files.paths import raise_if_outage
from structxl_jax.text.fast_tokenizer import FastTokenizer
from structxl_jax.text.sentence_piece import SentencePieceTokenizer
from structxl_jax.text.tokenizer import FORMAT_VERSION, SETTINGS_FILE, Tokenizer
from structxl_jax.text.tokenizer_file import Companions, tokenizer_from_file
from structxl_jax.text.word_piece import WordPieceTokenizer, read_lines

logger = logging.getLogger(__name__)

_STORED_KINDS: dict[str, type[Tokenizer]] = {
    entry.kind: entry for entry in (SentencePieceTokenizer, FastTokenizer, WordPieceTokenizer)
}
_CHOICES = (
    "Pass a tokenizer.json, a SentencePiece .model file, a vocab.txt, a token store or a run directory."
)
_MAX_FILE_BYTES = 1 << 27
_JSON_START = re.compile(rb'\{\s*"\w+"\s*:')


def find_tokenizer(name: epath.PathLike) -> Tokenizer:
    """The tokenizer of a vocabulary file, a token store or a run directory."""
    path = epath.Path(name)
    if not path.exists():
        raise InputError(f"{path}: no such tokenizer. {_CHOICES}")
    if path.is_dir():
        for folder in (path / "tokenizer", path):
            if (folder / SETTINGS_FILE).exists():
                return load_tokenizer(folder)
        raise InputError(f"{path}: the folder holds no saved tokenizer. {_CHOICES}")
    try:
        if path.stat().length > _MAX_FILE_BYTES:
            raise InputError("too large to be a vocabulary")
        content = path.read_bytes()
        if path.suffix == ".json" or _JSON_START.match(content):
            return _read_tokenizer_json(content)
        # A SentencePiece model has NUL bytes, in its unknown piece's score of 0.0. A vocab.txt has none.
        if b"\0" in content:
            return SentencePieceTokenizer(content)
        tokenizer = WordPieceTokenizer(read_lines(content))
    except (InputError, OSError) as error:
        raise_if_outage(error, path)
        raise InputError(f"{path}: {error}. {_CHOICES}") from error
    if tokenizer.normalizer.lowercase:
        logger.info("%s has no capital letters, so text is lower-cased and its accents are dropped.", path)
    return tokenizer


def _read_tokenizer_json(content: bytes) -> Tokenizer:
    try:
        file = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not a tokenizer.json ({error})") from error
    if not isinstance(file, dict) or not isinstance(file.get("model"), dict):
        raise InputError("not a tokenizer.json, since it has no model")
    return tokenizer_from_file(file, Companions())


def load_tokenizer(folder: epath.PathLike) -> Tokenizer:
    """Reads what `Tokenizer.save` wrote."""
    folder = epath.Path(folder)
    try:
        settings = json.loads((folder / SETTINGS_FILE).read_text())
        if settings["version"] == FORMAT_VERSION:
            entry = _STORED_KINDS[settings["kind"]]
            vocabulary = (folder / entry.vocabulary_file).read_bytes()
            tokenizer = entry.restore(vocabulary, settings[entry.options_key])
            if tokenizer.fingerprint != settings["fingerprint"]:
                raise ValueError("its files were changed after it was saved")
            return tokenizer
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise_if_outage(error, folder)
        raise InputError(
            f"{folder}: cannot read the saved tokenizer ({error}). Restore the folder from a copy."
        ) from error
    raise InputError(
        f"{folder}: the tokenizer has format version {settings['version']}, and this release reads "
        f"{FORMAT_VERSION}. Upgrade structxl-jax."
    )
