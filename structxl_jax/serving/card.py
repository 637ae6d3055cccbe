"""The model card's section on the ONNX files, with a program that needs no other library of models."""

import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any

from structxl_jax.interop.task_heads import read_length
from structxl_jax.interop.tokenizer import input_names
from structxl_jax.interop.usage import PASSAGE, QUESTION
from structxl_jax.serving.program import LOGITS, STATES, VECTOR, Program
from structxl_jax.tasks.base import FinetuningTask
from structxl_jax.tasks.classes import Classes
from structxl_jax.tasks.labels import Labels
from structxl_jax.tasks.tags import Tags

_ATTRIBUTES = {"input_ids": "ids", "token_type_ids": "type_ids", "attention_mask": "attention_mask"}


def section(program: Program, title: str, reads_pairs: bool, report: Mapping[str, Any]) -> str:
    texts = "of its maker's texts" if report["own_texts"] else "paragraphs of Python's documentation"
    lines = [
        f"- `{file}`: {found['agreement']:.1f}% {report['agreement_meaning']}."
        for file, found in report["files"].items()
        if found["agreement"] is not None
    ]
    code = _program(program, title, list(report["files"])[-1], reads_pairs)
    ending = _answers(program.task, title) if program.task else "result = outputs"
    imports = "".join(
        f"import {name}\n" for name in ("json", "re", "numpy") if f" {name}." in ending.replace("(", " ")
    )
    parts = [
        "## ONNX",
        f"```python\n{imports}{code}\n\n{ending}\nprint(result)\n```",
        *_notes(program, report),
    ]
    return "\n\n".join([*parts, *[f"On {report['texts']:,} {texts}:", "\n".join(lines)] * bool(lines)]) + "\n"


def _notes(program: Program, report: Mapping[str, Any]) -> Iterator[str]:
    if not program.pools:
        yield "These are the tokens' states. The model pools them without those of the prompt."
    if program.embedder.queries.prompt != program.embedder.documents.prompt:
        yield "Queries have a prompt of their own, which `config_sentence_transformers.json` lists."
    if report.get("int8_scales") == "batch":
        yield "In int8, a vector depends on the other texts of its batch, most of all for a very short text."


@functools.singledispatch
def _answers(task: FinetuningTask, title: str) -> str:
    """The lines that make `result` of `outputs`."""
    return "result = outputs[:, 0]"


def _labels_line(title: str) -> str:
    file = _quoted(f"{title}/config.json")
    return f'with open({file}, encoding="utf-8") as file:\n    labels = json.load(file)["id2label"]\n'


@_answers.register
def _classes(task: Classes, title: str) -> str:
    return _labels_line(title) + "result = [labels[str(number)] for number in outputs.argmax(axis=1)]"


@_answers.register
def _labels(task: Labels, title: str) -> str:
    chosen = f"enumerate(row) if share >= {task.config.threshold}"
    return (
        f"{_labels_line(title)}shares = 1 / (1 + numpy.exp(-outputs))\n"
        f"result = [[labels[str(number)] for number, share in {chosen}] for row in shares]"
    )


@_answers.register
def _tags(task: Tags, title: str) -> str:
    return f"""{_labels_line(title)}result = []
for text, row, numbers in zip(texts, rows, outputs.argmax(axis=2)):
    # A word has the tag of its first piece. An I- that continues no entity begins one.
    pieces = [(word[0], row.char_to_token(word.start())) for word in re.finditer(r"\\w+|\\S", text)]
    result.append([(word, labels[str(numbers[at])]) for word, at in pieces if at is not None])"""


def _program(program: Program, title: str, file: str, reads_pairs: bool) -> str:
    model, embedder, role = program.model, program.embedder, program.embedder.documents
    pad, output = model.tokenizer.special.pad, LOGITS if program.task else VECTOR if program.pools else STATES
    length = min(role.length or read_length(model), model.trained_length)
    side = ', direction="left"' * (embedder.truncation_side == "left")
    texts = f'[("{QUESTION}", "{PASSAGE}")]' if reads_pairs else f'["{PASSAGE}", "Bread needs flour."]'
    text = f"({_quoted(role.prompt)} + text)" if role.prompt else "text"
    prepared = f"[{text}{'.lower()' * embedder.lowercase} for text in texts]"
    arrays = "".join(
        f'    "{name}": [row.{_ATTRIBUTES[name]} for row in rows],\n' for name in input_names(model.config)
    )
    return f"""import onnxruntime
from tokenizers import Tokenizer

tokenizer = Tokenizer.from_file({_quoted(f"{title}/tokenizer.json")})
tokenizer.enable_truncation({length}{side})
tokenizer.enable_padding(pad_id={pad})
tokenizer.encode_special_tokens = True  # a text that spells one stays text
session = onnxruntime.InferenceSession({_quoted(f"{title}/{file}")})

texts = {texts}
rows = tokenizer.encode_batch({prepared if role.prompt or embedder.lowercase else "texts"})
inputs = {{
{arrays}}}
(outputs,) = session.run(["{output}"], inputs)"""


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
