"""Small models and small labelled sets, one for each task."""

import functools
import json

import numpy as np

from structxl_jax.config.schema import ModelConfig
from structxl_jax.interop.export import export
from structxl_jax.interop.model import LoadedModel
from structxl_jax.models.pretraining import PretrainingModel
from tests.models.oracles import random_params
from tests.text.vocabularies import numbered_tokenizer

PIECES = 60
BACKBONES = ("absolute", "relative", "rotary")
CONFIGS = {
    "classes": "classify",
    "number": "classify",
    "choice": "race",
    "span": "squad:v2.0",
    "rank": "rank",
    "labels": "classify",
    "tags": "tag",
    "pairs": "embed",
    "scored": "embed",
}
TASK_FLAGS = {"labels": ["--config.task.target=labels"], "span": ["--config.data.stride=8"]}
QUICK = {
    "data.length": 24,
    "data.buckets": 1,
    "data.keep_seen": True,  # these tests overfit, and score what they trained on
    "train.batch_size": 8,
    "train.steps": 150,
    "train.eval_every": 150,
    "optimizer.learning_rate": 5e-3,
    "model.dropout": 0,
    "execution.devices": 1,
}


def flags(**changes):
    settings = QUICK | {key.replace("__", "."): value for key, value in changes.items()}
    return [f"--config.{key}={value}" for key, value in settings.items()]


@functools.cache
def _params(config):
    params = random_params(PretrainingModel(config, PIECES, 0), deviation=0.1)
    return {"encoder": params["encoder"], "token_head": params["token_head"]}


def write_pretrained(folder, backbone, layers=1):
    config = ModelConfig(backbone, layers, width=32, heads=2, inner_width=48, max_positions=64)
    config = config if backbone == "absolute" else ModelConfig(backbone, layers, 32, 2, 48)
    export(LoadedModel("random", config, numbered_tokenizer(PIECES), _params(config)), folder)
    return folder


def words(random, count):
    return " ".join(f"w{index}" for index in random.integers(6, PIECES, count))


def records(task):
    random = np.random.default_rng(0)
    if task == "classes":
        names = ["=bad", "good", "très bien"]
        return [
            {"sentence1": words(random, 3 + n % 5), "sentence2": words(random, 6), "label": names[n % 3]}
            for n in range(13)
        ]
    if task == "number":
        return [{"text": words(random, 13 + n % 4), "score": 1000.5 + 250 * n} for n in range(13)]
    if task == "labels":
        sets = ["billing|legal", "legal|billing", "", "tech", "billing", "tech|legal|billing"]
        return [{"text": words(random, 13 + n % 4), "label": sets[n % 6]} for n in range(13)]
    if task == "tags":
        return [_tagged(words(random, 8 if n else 70).split()) for n in range(13)]
    if task == "pairs":
        passages = [words(random, 14) for _ in range(7)]
        return [{"query": words(random, 4), "passage": passages[n % 7]} for n in range(13)]
    if task == "scored":
        return [{"text1": words(random, 5), "text2": words(random, 14), "score": n / 2} for n in range(8)]
    if task == "rank":
        queries = [words(random, 3) for _ in range(3)]
        return [
            {"query": queries[n // 4], "candidate": words(random, 11), "relevance": [0, 2, 0, 1][n % 4]}
            for n in range(12)
        ]
    if task == "choice":
        return [
            {
                "article": words(random, 10),
                "question": f"{words(random, 2)} _ w7" if n % 2 else words(random, 3),
                "options": [words(random, 2) for _ in range(4)],
                "answer": "ABCD"[n % 4],
            }
            for n in range(9)
        ]
    return [_question(random, n) for n in range(8)]


def _tagged(listed):
    """The first is longer than three windows."""
    numbers = [int(word[1:]) for word in listed]
    tags = ["B-PER" if number < 14 else "B-LOC" if number < 20 else "O" for number in numbers]
    for place in range(1, len(tags)):
        if numbers[place] > 45 and tags[place - 1] != "O":
            tags[place] = "I" + tags[place - 1][1:]
    return {"tokens": listed, "ner_tags": tags}


def _question(random, number):
    """Three have no answer, and the first is answered only past the first window."""
    pieces = [f"w{index}" for index in random.permutation(np.arange(6, PIECES))[: 12 if number else 26]]
    first = number + 1 if number else 22
    answer = {"text": " ".join(pieces[first : first + 2]), "answer_start": len(" ".join(pieces[:first])) + 1}
    asked = {"id": f"q{number}", "context": " ".join(pieces), "question": words(random, 3)}
    return asked | {"answers": [answer] if number < 5 else []}


def write_lines(file, listed):
    file.write_text("".join(json.dumps(record) + "\n" for record in listed))
    return file


def read_lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]
