"""A SentencePiece model rebuilt in Hugging Face's `tokenizers`: for exports, and for offsets."""

import re
import sys
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from structxl_jax.errors import InputError
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.text.words import SPACE

if TYPE_CHECKING:
    from structxl_jax.text.sentence_piece import Normalizer

_FINAL_SIGMA = r"(?<=\p{Cased})Σ(?!\p{Case_Ignorable}*\p{Cased})"


def twin_of(tokenizer: Tokenizer) -> tokenizers.Tokenizer:
    return tokenizer.backend


def sentence_piece_twin(
    proto: Any, normalizer: "Normalizer", unknown: int, markers: Sequence[str]
) -> tokenizers.Tokenizer:
    """It adds no special tokens, and finds none of the markers in the text."""
    backend, own = tokenizers.Tokenizer(_pieces_model(proto, unknown)), proto.normalizer_spec
    steps = list(_normalizing_steps(normalizer))
    if own.precompiled_charsmap:
        steps.append(normalizers.Precompiled(own.precompiled_charsmap))
    steps += [normalizers.Replace(Regex(r"\A +| +\z"), ""), normalizers.Replace(Regex(" {2,}"), " ")]
    backend.normalizer = normalizers.Sequence(steps)
    spaces: dict[str, Any] = {
        "replacement": SPACE,
        "prepend_scheme": "always" if own.add_dummy_prefix else "never",
    }
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Metaspace(**spaces, split=proto.trainer_spec.split_by_whitespace),
            pre_tokenizers.Split(_end_of_marker(markers), "merged_with_next"),
        ]
    )
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace(**spaces)])
    return backend


def _pieces_model(proto: Any, unknown: int) -> models.Model:
    spec, scored = proto.trainer_spec, [(piece.piece, piece.score) for piece in proto.pieces]
    if spec.model_type == spec.UNIGRAM:
        return models.Unigram(scored, unknown, spec.byte_fallback)
    if spec.model_type != spec.BPE:
        raise InputError(
            "transformers has no tokenizer for this SentencePiece model. Use a unigram or BPE one."
        )
    ids = {piece: index for index, (piece, _) in enumerate(scored)}
    merges = [
        (piece[:cut], piece[cut:])
        for piece, _ in sorted(scored, key=lambda entry: -entry[1])
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    return models.BPE(
        ids, merges, unk_token=scored[unknown][0], fuse_unk=True, byte_fallback=spec.byte_fallback
    )


def _normalizing_steps(normalizer: "Normalizer") -> Iterator[normalizers.Normalizer]:
    for old, new in normalizer.replacements:
        yield normalizers.Replace(old, new)
    if normalizer.unicode_form:
        yield getattr(normalizers, normalizer.unicode_form)()
    if normalizer.strip_marks:
        # StripAccents would take the vowel signs of Indian scripts too.
        yield normalizers.Replace(_any_of(unicodedata.combining), "")
    if normalizer.lowercase:
        yield normalizers.Replace(Regex(_FINAL_SIGMA), "ς")
        yield normalizers.Lowercase()
    yield normalizers.Replace(_any_of(lambda character: character.isspace() and character != " "), " ")


def _any_of(belongs: Callable[[str], object]) -> Regex:
    points = (point for point in range(sys.maxunicode + 1) if belongs(chr(point)))
    return Regex("[" + "".join(f"\\x{{{point:X}}}" for point in points) + "]")


def _end_of_marker(markers: Sequence[str]) -> Regex:
    """A cut there keeps text such as `<s>` or `<0x41>` from being read as the piece of that name."""
    openings = [re.escape(marker[:-1]) for marker in markers if len(marker) > 1 and marker[-1] in ">]"]
    return Regex(rf"(?<={'|'.join([*openings, '<0x[0-9A-F][0-9A-F]'])})[>\]]")
