"""Made-up corpora whose documents, paragraphs and sentences are known."""

import json
import random

from structxl_jax.files.sources import find_sources
from structxl_jax.text.corpus.reader import Reader, ReadOptions
from structxl_jax.text.sentences import split_sentences
from tests.text.vocabularies import word_piece_tokenizer

WORDS = [
    first + second
    for first in ("ba", "ké", "lo", "mu", "ner")
    for second in ("dan", "fi", "gor", "sul", "vette")
]
TOKENIZER = word_piece_tokenizer([*WORDS, *map(str.capitalize, WORDS), ".", ",", '"'])


def make_documents(count, seed=0):
    """Each is a list of paragraphs, and each of those a list of sentences."""
    rng = random.Random(seed)

    def sentence():
        words = rng.choices(WORDS, k=rng.randint(4, 24))
        if rng.random() < 0.3:
            words[1] += ","
        if rng.random() < 0.2:
            words[2] = f'"{words[2]}"'
        return " ".join(words).capitalize() + "."

    return [
        [[sentence() for _ in range(rng.randint(2, 5))] for _ in range(rng.randint(2, 3))]
        for _ in range(count)
    ]


def sentences_of(documents):
    return [[sentence for paragraph in document for sentence in paragraph] for document in documents]


def texts_of(documents, between="\n"):
    return [between.join(map(" ".join, document)) for document in documents]


def json_lines(documents):
    return "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts_of(documents))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(path, **options):
    """Each document's sentences, and the reader that found them."""
    sources = find_sources([path])
    reader = Reader(ReadOptions(**options), len(sources))
    documents = [document.paragraphs() for source in sources for document in reader.read(source)]
    return [
        [each for paragraph in document for each in split_sentences(paragraph)] for document in documents
    ], reader
