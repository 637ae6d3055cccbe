"""Small tokenizers for tests."""

from structxl_jax.text.word_piece import BertNormalizer, WordPieceTokenizer

SPECIAL_PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[EOD]"]


def word_piece_tokenizer(pieces, eod=True):
    """A cased tokenizer: six special pieces (five without `eod`), then these. `##x` continues a word."""
    return WordPieceTokenizer([*SPECIAL_PIECES[: 6 if eod else 5], *pieces], BertNormalizer())


def numbered_tokenizer(size):
    """`size` ids in all. From 6 up, id N is the whole word `wN`."""
    return word_piece_tokenizer([f"w{index}" for index in range(len(SPECIAL_PIECES), size)])
