"""Text in several scripts, and small vocabularies trained on it."""

import functools
import random

from structxl_jax.text.sentence_piece import train_tokenizer

TEXTS = [
    "The café's naïve owner paid £3.50 (twice) for ``crème brûlée''.",
    "Má và mà là hai từ khác nhau; мой дом, ΟΔΟΣ ΣΑΣ.",
    "यह किताब हिन्दी में लिखी गई है।",
    "北京是中国的首都，かぎとかきは違う。",
    "",
    "  two\tspaces\r\nand\u00a0more\u2028\x1c ",
    "ﬁne ＡＢＣ ½ e\u0301 \ufeffa\0b ▁x 🙂 한국어",
    "<s>struck</s> <0x41> <eod> <eop> x<s>y",
]


def sentences(count, seed=0):
    draw = random.Random(seed)
    words = " ".join(TEXTS[:3]).split() + list(TEXTS[3])
    return [" ".join(draw.choices(words, k=draw.randint(4, 9))) for _ in range(count)]


@functools.cache
def trained_tokenizer():
    return train_tokenizer(sentences(400), 380)
