"""For the model card: a program that does an exported model's job without StructXL."""

import functools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from tokenizers.models import WordPiece

from structxl_jax.config.schema import TaskConfig
from structxl_jax.data.labelled.benchmarks import benchmark_named
from structxl_jax.data.labelled.entities import is_plain
from structxl_jax.interop.families import family_of
from structxl_jax.interop.model import LoadedModel
from structxl_jax.interop.task_heads import trained_head
from structxl_jax.tasks.base import FinetuningTask
from structxl_jax.tasks.choice import Choice
from structxl_jax.tasks.classes import Classes
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.labels import Labels
from structxl_jax.tasks.number import Number
from structxl_jax.tasks.rank import Rank
from structxl_jax.tasks.registry import task_for
from structxl_jax.tasks.span import Span
from structxl_jax.tasks.tags import Tags

PASSAGE = "The Amazon flows through Peru and Brazil."
QUESTION = "Where does the Amazon flow?"


class Usage(NamedTuple):
    what: str  # the card's first words, such as "A classifier"
    pipeline_tag: str
    program: str  # it leaves what it prints in `result`
    library: str = "transformers"


def usage_of(model: LoadedModel, folder: str) -> Usage:
    name = json.dumps(folder, ensure_ascii=False)
    if model.embedder:
        return _embedding(model.embedder, name)
    if head := trained_head(model):
        return _of_task(task_for(TaskConfig(), head), model, name)
    return _filling(model, name) if model.fills_masks else _encoding(name)


def _filling(model: LoadedModel, name: str) -> Usage:
    mask = model.tokenizer.vocabulary[model.tokenizer.special.mask]
    program = f"""from transformers import pipeline

fill = pipeline("fill-mask", model={name})
result = fill({json.dumps(f"The Amazon flows through {mask}.")})"""
    return Usage("A text encoder", "fill-mask", program)


def _encoding(name: str) -> Usage:
    program = f"""from transformers import AutoModel, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained({name})
model = AutoModel.from_pretrained({name})
text = "{PASSAGE}"
result = model(**tokenizer(text, truncation=True, return_tensors="pt")).last_hidden_state"""
    return Usage("A text encoder", "feature-extraction", program)


def _embedding(embedder: Embedder, name: str) -> Usage:
    # sentence-transformers normalizes before it cuts to truncate_dim, and knows only one name for a role.
    unit = ", normalize_embeddings=True" * bool(embedder.normalize and embedder.truncate_dim)
    query, document = (
        f", prompt={json.dumps(role.prompt, ensure_ascii=False)}" * bool(role.prompt) + unit
        for role in (embedder.queries, embedder.documents)
    )
    program = f"""from sentence_transformers import SentenceTransformer

model = SentenceTransformer({name}{", trust_remote_code=True" * bool(embedder.lexical)})
queries = ["{QUESTION}"]
documents = ["{PASSAGE}", "Bread needs flour."]
query_vectors = model.encode_query(queries{query})
document_vectors = model.encode_document(documents{document})
result = model.similarity(query_vectors, document_vectors)"""
    return Usage("An embedder", "sentence-similarity", program, "sentence-transformers")


@functools.singledispatch
def _of_task(task: FinetuningTask, model: LoadedModel, name: str) -> Usage:
    return _encoding(name)


def _task_keys(model: LoadedModel) -> Mapping[str, Any]:
    """The keys under `task` with which `predict` applies the model, with any fitted threshold."""
    return {**model.history.config["task"], **model.history.dev} if model.history else {}


def _classifying(task: FinetuningTask, name: str, options: str, result: str) -> str:
    texts = len(task.head.text_columns)
    example = json.dumps(PASSAGE if texts < 2 else {"text": QUESTION, "text_pair": PASSAGE})
    return f"""from transformers import pipeline

classify = pipeline("text-classification", model={name})
example = {example}
scores = classify([example], truncation=True{options})[0]
result = {result}"""


@_of_task.register
def _classes(task: Classes, model: LoadedModel, name: str) -> Usage:
    return Usage("A classifier", "text-classification", _classifying(task, name, "", 'scores["label"]'))


@_of_task.register
def _labels(task: Labels, model: LoadedModel, name: str) -> Usage:
    threshold = _task_keys(model).get("threshold", 0.5)
    chosen = f'[each["label"] for each in scores if each["score"] >= {threshold}]'
    program = _classifying(task, name, ", top_k=None", chosen)
    return Usage("A classifier with several labels a text", "text-classification", program)


@_of_task.register
def _number(task: Number, model: LoadedModel, name: str) -> Usage:
    if model.score_activation and not model.history:  # a released cross-encoder
        return _ranking(task, model, name)
    program = _classifying(task, name, ', function_to_apply="none"', 'scores["score"]')
    return Usage("A model that predicts a number", "text-classification", program)


@_of_task.register(Rank)
def _ranking(task: FinetuningTask, model: LoadedModel, name: str) -> Usage:
    program = f"""from sentence_transformers import CrossEncoder

model = CrossEncoder({name})
query = "{QUESTION}"
candidates = ["{PASSAGE}", "Bread needs flour."]
result = model.rank(query, candidates)"""
    return Usage("A reranker", "text-ranking", program, "sentence-transformers")


@_of_task.register
def _tags(task: Tags, model: LoadedModel, name: str) -> Usage:
    if is_plain(task.head.labels):  # the pipeline would join neighbours that have the same tag
        program = f"""import re

from transformers import AutoModelForTokenClassification, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained({name})
model = AutoModelForTokenClassification.from_pretrained({name})
text = "{PASSAGE}"
pieces = tokenizer(text, return_tensors="pt")
tags = [model.config.id2label[number] for number in model(**pieces).logits[0].argmax(-1).tolist()]
result = [(word[0], tags[pieces.char_to_token(word.start())]) for word in re.finditer(r"\\w+|\\S", text)]"""
        return Usage("A tagger", "token-classification", program)
    # A word's first piece decides, as for us. But only with WordPiece does the pipeline know where words end.
    strategy = "first" if isinstance(model.tokenizer.new_backend().model, WordPiece) else "simple"
    program = f"""from transformers import pipeline

tag = pipeline("token-classification", model={name}, aggregation_strategy="{strategy}")
text = "{PASSAGE}"
result = tag(text)"""
    return Usage("A tagger", "token-classification", program)


@_of_task.register
def _choice(task: Choice, model: LoadedModel, name: str) -> Usage:
    program = f"""from transformers import AutoModelForMultipleChoice, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained({name})
model = AutoModelForMultipleChoice.from_pretrained({name})
passage, question = "{PASSAGE}", "{QUESTION}"
options = ["Through Brazil.", "Through Spain."]
endings = [f"{{question}} {{option}}" for option in options]
inputs = tokenizer([passage] * len(options), endings, padding=True, truncation=True, return_tensors="pt")
logits = model(**{{key: value[None] for key, value in inputs.items()}}).logits[0]
result = options[logits.argmax()]"""
    return Usage("A model that chooses among options", "multiple-choice", program)


@_of_task.register
def _span(task: Span, model: LoadedModel, name: str) -> Usage:
    keys, is_conditional = _task_keys(model), "conditional_span" in model.params
    passage_first = is_conditional or model.tokenizer.template_for(model.config).cls_last
    texts, part = ("passage, question", 0) if passage_first else ("question, passage", 1)
    loader = "AutoModelForQuestionAnswering"
    if is_conditional:  # the Auto class would pick the one with BERT's head
        loader = family_of(model.config).class_prefix + "ForQuestionAnswering"
    program = f"""from transformers import {loader}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained({name})
model = {loader}.from_pretrained({name})
passage, question = "{PASSAGE}", "{QUESTION}"
inputs = tokenizer({texts}, truncation=True, return_tensors="pt")
inside = [at for at, part in enumerate(inputs.sequence_ids()) if part == {part}]
"""
    if is_conditional:
        program += """hidden = inputs.attention_mask.float()
hidden[0, [*inside, -1]] = 0
outputs = model(**inputs, p_mask=hidden)
starts, start_shares = outputs.start_top_index[0].tolist(), outputs.start_top_log_probs[0]
ends, end_shares = outputs.end_top_index[0].tolist(), outputs.end_top_log_probs[0]
beam = len(starts)
spans = [(start_shares[n % beam] * end_shares[n], starts[n % beam], end) for n, end in enumerate(ends)]
"""
        no_answer = "outputs.cls_logits[0]"
    else:
        program += """outputs = model(**inputs)
starts, ends = outputs.start_logits[0].tolist(), outputs.end_logits[0].tolist()
spans = [(starts[start] + ends[end], start, end) for start in inside for end in inside]
"""
        cls = -1 if passage_first else 0
        no_answer = f"starts[{cls}] + ends[{cls}] - score"
    most = keys.get("max_answer_tokens", 30)
    program += f"""spans = [(score, start, end) for score, start, end in spans if 0 <= end - start < {most}]
score, start, end = max(span for span in spans if span[2] in inside and span[1] in inside)
result = passage[inputs.token_to_chars(start).start : inputs.token_to_chars(end).end].strip()"""
    if keys and benchmark_named(keys["name"]).unanswerable:
        program += f"""
if {no_answer} > {keys["no_answer_threshold"]}:
    result = ""  # the passage has no answer"""
    return Usage("A model that finds a question's answer in a passage", "question-answering", program)
