"""Small tokenizers for tests."""

from structxl_jax.text.word_piece import BertNormalizer, WordPieceTokenizer

SPECIAL_PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[EOD]"]


def word_piece_tokenizer(pieces, eod=True):
    """A cased tokenizer: six special pieces (five without `eod`), then these. `##x` continues a word."""
    return WordPieceTokenizer([*SPECIAL_PIECES[: 6 if eod else 5], *pieces], BertNormalizer())


def numbered_tokenizer(size):
    """`size` ids in all. From 6 up, id N is the whole word `wN`."""
    return word_piece_tokenizer([f"w{index}" for index in range(len(SPECIAL_PIECES), size)])


def decode(tokenizer, ids):
    """The normalized text of the ids."""
    if isinstance(tokenizer, WordPieceTokenizer):
        return " ".join(tokenizer.pieces(ids)).replace(" ##", "")
    spelled = [
        bytes([int(piece[1:-1], 16)]) if tokenizer.is_byte[index] else piece.replace("▁", " ").encode()
        for index, piece in zip(ids, tokenizer.pieces(ids), strict=True)
    ]
    return " ".join(b"".join(spelled).decode(errors="replace").split())
