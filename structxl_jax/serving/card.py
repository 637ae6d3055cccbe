"""The model card's section on the ONNX files, with a program that needs no other library of models."""

import json
from collections.abc import Mapping
from typing import Any

from structxl_jax.interop.task_heads import read_length
from structxl_jax.interop.tokenizer import input_names
from structxl_jax.interop.usage import PASSAGE, QUESTION
from structxl_jax.serving.program import LOGITS, STATES, VECTOR, Program

_ATTRIBUTES = {"input_ids": "ids", "token_type_ids": "type_ids", "attention_mask": "attention_mask"}


def section(program: Program, title: str, reads_pairs: bool, report: Mapping[str, Any]) -> str:
    texts = "texts like its own" if report["own_texts"] else "paragraphs of Python's documentation"
    lines = [
        f"- `{file}`: {found['agreement']:.1f}% {report['agreement_meaning']}."
        for file, found in report["files"].items()
        if found["agreement"] is not None
    ]
    code = _program(program, title, list(report["files"])[-1], reads_pairs)
    parts = ["## ONNX", f"```python\n{code}\nprint(result)\n```", _meaning(program)]
    return "\n\n".join([*parts, *[f"On {report['texts']:,} {texts}:", "\n".join(lines)] * bool(lines)]) + "\n"


def _meaning(program: Program) -> str:
    if program.task:
        unit = "token" if program.task.reads_words else "text"
        return (
            f"These are the logits of each {unit}, as transformers gives them. `config.json` has any labels."
        )
    if not program.pools:
        return "These are the tokens' states. The model pools them without those of the prompt."
    prompt = program.embedder.queries.prompt
    for_queries = " Queries have a prompt of their own, which `config_sentence_transformers.json` lists."
    return "These are the texts' vectors." + for_queries * (prompt != program.embedder.documents.prompt)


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
(result,) = session.run(["{output}"], inputs)"""


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
