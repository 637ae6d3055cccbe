"""`search`: finds the documents that answer queries."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from structxl_jax.config.keys import build
from structxl_jax.config.schema import ExecutionConfig, LabelledDataConfig
from structxl_jax.data.labelled.documents import read_corpus, read_queries
from structxl_jax.data.labelled.examples import Document
from structxl_jax.data.labelled.in_memory import cells_of, is_table
from structxl_jax.data.labelled.prediction_files import TREC, as_word
from structxl_jax.data.labelled.writers import json_line, require_writable, trec_line
from structxl_jax.errors import InputError, plural, suggest
from structxl_jax.files.faults import command_flag
from structxl_jax.files.outputs import output_file
from structxl_jax.files.sources import locate
from structxl_jax.files.spreadsheets import spreadsheet_text
from structxl_jax.inference.texts import checked_text
from structxl_jax.interop.load import load_model
from structxl_jax.jobs.arguments import Name, Result, Table, as_name, as_texts
from structxl_jax.jobs.messages import messages
from structxl_jax.retrieval.bm25 import BM25, require_language
from structxl_jax.retrieval.corpus import Corpus
from structxl_jax.retrieval.dense import DenseModel
from structxl_jax.retrieval.reranker import Reranker, require_depth
from structxl_jax.retrieval.searcher import METHODS, Searcher
from structxl_jax.tasks.metrics import SEARCH_DEPTH
from structxl_jax.text.documents import Document as Text
from structxl_jax.text.documents import collapse_spaces
from structxl_jax.text.sentences import cut_to_length, split_sentences
from structxl_jax.training.devices import hosts
from structxl_jax.training.devices.placement import Placement

logger = logging.getLogger(__name__)

Hit = dict[str, Any]

_TOP, _SNIPPET_CHARACTERS = 10, 240
_COLUMNS = ("query_id", "query", "rank", "id", "score", "title", "snippet", "passage")


@messages()
def search(
    data: Table,
    query: str | Sequence[str] = (),
    model: Name | None = None,
    *,
    queries: Table | None = None,
    out: Name | None = None,
    top: int | None = None,
    method: Literal["hybrid", "dense", "bm25", "truncated"] = "hybrid",
    rerank: Name | None = None,
    rerank_depth: int | None = None,
    language: str = "auto",
    text_columns: str = "",
    id_column: str = "",
    ignore_columns: str = "",
    query_columns: str = "",
    format: str = "auto",
    encoding: str = "",
    dtype: Literal["auto", "float32", "bfloat16"] = "auto",
    overwrite: bool = False,
) -> Result:
    """Returns the `hits` of one query or several, or writes them to `out`.

    The keywords are the flags of `structxl search --help`.
    """
    data, file = as_texts("data", data), None if out is None else locate(as_name("out", out))
    source = None if queries is None else as_texts("queries", queries)
    _require_settings(method, model is not None, top)
    require_depth(rerank_depth, rerank is not None)
    require_language(language)
    for name in filter(None, (data, source)) if file else ():
        require_writable(file, name, list(_WRITERS), overwrite)
    asked = _asked(query, source, query_columns, encoding)
    columns = {"text_columns": text_columns, "id_column": id_column, "ignore_columns": ignore_columns}
    reading = build(LabelledDataConfig, columns | {"format": format, "encoding": encoding})
    corpus = Corpus(data, read_corpus(data, reading, command_flag))
    if is_run := bool(file and file.suffix.lower() in TREC):
        _require_distinct_words(corpus.ids, data)
        _require_distinct_words([each.id for each in asked], source or "query")

    hosts.start_jax()
    placement, reranker, dense = Placement(ExecutionConfig()), None, None
    if rerank is not None:
        reranker = Reranker(load_model(as_name("rerank", rerank)), rerank_depth, dtype, placement)
    if model is not None and method != "bm25":
        dense = DenseModel(load_model(as_name("model", model)), None, dtype, placement)
    searcher = Searcher(corpus, dense, BM25(corpus, language))
    hits = _hits(searcher, asked, method, reranker, top or (SEARCH_DEPTH if is_run else _TOP), not is_run)
    result: Result = {"queries": len(asked), "documents": len(corpus), "language": searcher.bm25.language}
    if not file:
        return result | {"hits": list(hits)}
    lines = _WRITERS[file.suffix.lower()](hits)
    if hosts.is_first_host():
        with output_file(file) as stream:
            stream.writelines(line.encode(errors="replace") for line in lines)
        logger.info("Wrote the hits of %s to %s.", plural(len(asked), "query"), file)
    else:
        list(lines)  # its devices do their share
    return result | {"out": str(file)}


def _require_settings(method: str, has_model: bool, top: int | None) -> None:
    if method not in METHODS:
        raise InputError(f"--method {method}: no such method. {suggest(str(method), METHODS)}")
    if not has_model and method != "bm25":
        raise InputError(
            f"--method {method} needs an embedder. Give --model, such as "
            "sentence-transformers/all-MiniLM-L6-v2, or search by words alone with --method bm25."
        )
    if top is not None and (not isinstance(top, int) or top < 1):
        raise InputError(f"--top is {top!r}. Give a whole number that is at least 1.")


def _asked(query: str | Sequence[str], source: str | None, columns: str, encoding: str) -> list[Document]:
    if is_table(query) or isinstance(query, Mapping):
        raise InputError(
            f"query is a {type(query).__name__}. Give one of its columns, or pass it as queries."
        )
    texts = [query] if isinstance(query, str) else list(cells_of(query))
    if bool(texts) == (source is not None):
        raise InputError("there is one thing to search for. Give either --query TEXT or --queries FILE.")
    if source is None:
        asked = [Document(str(n), "", checked_text(text, "query").strip()) for n, text in enumerate(texts)]
    else:
        text, _, key = columns.partition(",")
        reading = build(LabelledDataConfig, {"text_columns": text, "id_column": key, "encoding": encoding})
        asked = read_queries(source, reading, _query_flag)
    if not (asked := [each for each in asked if each.text]) or len(asked) < len(texts):
        raise InputError(f"{source or '--query'} is empty. Give some words to search for.")
    return asked


def _query_flag(option: str) -> str:
    named = {"text_columns": "--query-columns ", "id_column": "--query-columns TEXT,"}
    return named.get(option) or command_flag(option)


def _require_distinct_words(ids: Iterable[str], name: str) -> None:
    seen: dict[str, str] = {}
    for key in ids:
        if (first := seen.setdefault(as_word(key), key)) != key:
            raise InputError(
                f'{name}: a TREC run has no spaces in its ids, so "{first}" and "{key}" would be one. '
                "Rename one, or give an --out that ends in .jsonl."
            )


def _hits(
    searcher: Searcher,
    asked: Sequence[Document],
    method: str,
    reranker: Reranker | None,
    top: int,
    shows: bool,
) -> Iterator[Hit]:
    queries, unanswered = iter(asked), []
    for block in searcher.blocks([query.text for query in asked]):
        rankings = block.rankings(method, max(top, reranker.depth if reranker else 0))
        for row, (place_K, score_K) in enumerate(
            block.reranked(rankings, reranker) if reranker else rankings
        ):
            query = next(queries)
            unanswered += [query.text] * (not len(place_K))
            for rank, (place, score) in enumerate(zip(place_K[:top], score_K.tolist(), strict=False), 1):
                hit = {"query_id": query.id, "query": query.text, "rank": rank}
                hit |= {"id": searcher.corpus.ids[place], "score": score}
                if shows:
                    document = searcher.corpus[place]
                    passage = document.text[slice(*block.passage(row, place))].strip()
                    snippet = _snippet(passage, document.title, query.text, searcher.bm25)
                    hit |= {"title": document.title, "snippet": snippet, "passage": passage}
                yield hit
    if unanswered:
        logger.warning(
            "no document matches %.80r (%s in all).", unanswered[0], plural(len(unanswered), "query")
        )


def _snippet(passage: str, title: str, query: str, bm25: BM25) -> str:
    """The sentence with the most of the query's words."""
    lines = Text(passage.removeprefix(title)).paragraphs() or [collapse_spaces(passage)]
    sentences = (sentence for line in lines for sentence in split_sentences(line))
    parts = [part.strip() for sentence in sentences for part in cut_to_length(sentence, _SNIPPET_CHARACTERS)]
    parts = [part for part in parts if part.strip("#=- ") != title] or parts or [""]
    return parts[bm25.coverage(query, parts).argmax()]


def _trec(hits: Iterable[Hit]) -> Iterator[str]:
    return (trec_line(hit["query_id"], hit["id"], hit["rank"], hit["score"]) for hit in hits)


def _table(delimiter: str) -> Callable[[Iterable[Hit]], Iterator[str]]:
    def lines(hits: Iterable[Hit]) -> Iterator[str]:
        yield spreadsheet_text([_COLUMNS], delimiter)
        yield from (spreadsheet_text([[hit[name] for name in _COLUMNS]], delimiter, True) for hit in hits)

    return lines


_WRITERS: dict[str, Callable[[Iterable[Hit]], Iterator[str]]] = {
    ".csv": _table(","),
    ".tsv": _table("\t"),
    ".jsonl": lambda hits: map(json_line, hits),
    **dict.fromkeys(TREC, _trec),
}
