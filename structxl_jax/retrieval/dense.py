"""A vector for each passage of a corpus, computed once for a model and a document."""

import dataclasses
import functools
import hashlib
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from structxl_jax.data.labelled.examples import Document
from structxl_jax.errors import plural
from structxl_jax.inference.batching import QUIET_SECONDS
from structxl_jax.inference.text_encoder import TextEncoder
from structxl_jax.inference.windows import MARKERS
from structxl_jax.interop.embedder import embedder_files
from structxl_jax.interop.model import LoadedModel
from structxl_jax.retrieval.cache import KeptVectors, Passages, kept_vectors
from structxl_jax.retrieval.corpus import Corpus
from structxl_jax.retrieval.passages import Span, Splitter
from structxl_jax.tasks.embedder import Embedder, Role
from structxl_jax.tasks.search import Compare, comparison
from structxl_jax.training.devices.placement import Placement, dtype_for

logger = logging.getLogger(__name__)

_MOST_PASSAGE_TOKENS = 512  # one vector says little of more, and a reranker reads no more
_BLOCK_CHARACTERS, _BLOCK_DOCUMENTS = 1 << 19, 4096  # embedded together, and then kept


class DenseIndex(NamedTuple):
    """A document's first vector is the one that `embed` gives it. Its passages' follow."""

    vector_PD: np.ndarray
    span_P2: np.ndarray
    start_N: np.ndarray  # of each document's rows, and then their end
    compare: Compare

    def rows(self, place: int) -> slice:
        return slice(*self.start_N[place : place + 2])


class DenseModel:
    """An embedder in two parts, whose results are kept apart: its encoder, and any lexical vectors."""

    def __init__(
        self, model: LoadedModel, window: int | None, dtype: str, placement: Placement, keeps: bool = True
    ) -> None:
        self.lexical = model.embedder and model.embedder.lexical
        self._model = model = model.without_lexical_vectors()
        self.embedder = model.embedder or Embedder()
        self.embedder.require_supported()
        self.encoder = TextEncoder(model, window, None, dtype, placement)
        role = self.embedder.documents
        length = self.encoder.length_for(role)
        (prompt,) = model.tokenizer.encode([self.embedder.prepared(role.prompt, "")])
        room = min(length, _MOST_PASSAGE_TOKENS) - MARKERS - len(prompt)
        self.splitter = Splitter(model.tokenizer, max(room, 1))
        cuts_end = bool(role.length) and self.embedder.truncation_side == "right"
        self._cut_is_passage = cuts_end and length <= _MOST_PASSAGE_TOKENS
        self._settings = length, str(dtype_for(dtype, placement.platform))
        # Hosts embed together, so none may skip a document that another lacks.
        self._keeps = keeps and jax.process_count() == 1

    def vectors(self, texts: Sequence[str], role: Role, warns: bool = False) -> np.ndarray:
        """The encoder's."""
        normalize = self.embedder.similarity == "cosine" or None
        return np.concatenate(
            [*self.encoder.embed_blocks(texts, prompt=role, normalize=normalize, warns=warns)]
        )

    def adapted(self, vector_BD: np.ndarray, texts: Sequence[str], role: Role) -> np.ndarray:
        assert self.lexical
        return self.lexical.added_to(vector_BD, self.encoder.read_ids(texts, role))

    def texts(self, document: Document, spans: Sequence[Span]) -> list[str]:
        """What each of a document's vectors is made of."""
        return [document.text, *(self.splitter.text_of(document, span) for span in spans[1:])]

    def index(self, corpus: Corpus) -> DenseIndex:
        """Of the encoder's vectors."""
        with kept_vectors(self._key()) as kept:
            self._embed_missing(corpus, kept)
            return self._read(corpus, kept)

    def adapted_index(self, corpus: Corpus, plain: DenseIndex) -> DenseIndex:
        assert self.lexical

        def adapted(place: int) -> Passages:
            span_P2, vector_PD = plain.span_P2[plain.rows(place)], plain.vector_PD[plain.rows(place)]
            texts = self.texts(corpus[place], span_P2.tolist())
            return span_P2, self.adapted(vector_PD, texts, self.embedder.documents)

        with kept_vectors(self._key(self.lexical.fingerprint)) as kept:
            for block in _blocks(corpus, _missing(corpus, kept)):
                kept.add((corpus.key(place), adapted(place)) for place in block)
            return self._read(corpus, kept)

    def _key(self, more: str = "") -> str | None:
        return hashlib.sha256(self._encoder_key + more.encode()).hexdigest()[:32] if self._keeps else None

    @functools.cached_property
    def _encoder_key(self) -> bytes:
        """Of all that a document's vectors depend on."""
        model, embedder = self._model, self.embedder
        settings = {"prompts": embedder.documents, "truncate_dim": embedder.truncate_dim}
        normalize = embedder.normalize or embedder.similarity == "cosine"
        files = embedder_files(
            dataclasses.replace(embedder, settings=settings, normalize=normalize), model.config.width
        )
        parts = model.fingerprint, model.tokenizer.fingerprint, self._settings
        return hashlib.sha256(repr([parts, sorted(files.items())]).encode()).digest()

    def _embed_missing(self, corpus: Corpus, kept: KeptVectors) -> None:
        if not (missing := _missing(corpus, kept)):
            return
        once = " Their vectors are kept for the next time." * self._keeps
        logger.info("Embedding %s.%s", plural(len(missing), "document"), once)
        report, done = _reporter(len(missing)), 0
        for block in _blocks(corpus, missing):
            documents = [corpus[place] for place in block]
            spans = [self._spans(document) for document in documents]
            texts = list(itertools.chain.from_iterable(map(self.texts, documents, spans)))
            vector_PD = self.vectors(texts, self.embedder.documents)
            vectors = np.split(vector_PD, np.cumsum([*map(len, spans)])[:-1])
            kept.add(
                zip(map(corpus.key, block), zip(map(np.array, spans), vectors, strict=True), strict=True)
            )
            report(done := done + len(block))

    def _spans(self, document: Document) -> list[Span]:
        spans = self.splitter.spans(document)
        return spans if self._cut_is_passage or len(spans) == 1 else [spans[0], *spans]

    def _read(self, corpus: Corpus, kept: KeptVectors) -> DenseIndex:
        places = range(len(corpus))
        start_N = np.cumsum([0, *(kept.passages_of(corpus.key(place)) for place in places)])
        width = kept[corpus.key(0)][1].shape[1]
        index = DenseIndex(
            np.empty((start_N[-1], width), np.float32),
            np.empty((start_N[-1], 2), np.int32),
            start_N,
            comparison(self.embedder),
        )
        for place in places:
            rows = index.rows(place)
            index.span_P2[rows], index.vector_PD[rows] = kept[corpus.key(place)]
        return index


def _missing(corpus: Corpus, kept: KeptVectors) -> list[int]:
    """Copies of a document count once."""
    keys = ((corpus.key(place), place) for place in range(len(corpus)))
    return list({key: place for key, place in keys if not kept.passages_of(key)}.values())


def _blocks(corpus: Corpus, places: Sequence[int]) -> Iterator[list[int]]:
    block, size = [], 0
    for place in places:
        block.append(place)
        size += len(corpus[place].text)
        if size >= _BLOCK_CHARACTERS or len(block) == _BLOCK_DOCUMENTS or place == places[-1]:
            yield block
            block, size = [], 0


def _reporter(total: int) -> Callable[[int], None]:
    began = reported = time.monotonic()

    def report(done: int) -> None:
        nonlocal reported
        if (now := time.monotonic()) - reported >= QUIET_SECONDS / 2 and done < total:
            reported, minutes = now, (now - began) * (total - done) / done / 60
            logger.info(
                "%s of %s documents, about %.0f min to go", f"{done:,}", f"{total:,}", max(1, minutes)
            )

    return report
