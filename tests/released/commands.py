"""The commands that made the fixtures. The same words resume them, in a copy that is the working directory.

with working_copy(tmp_path):
    assert not differences(expected()["resumed"]["sweep"], resume("sweep"))
"""

import contextlib
import io
import json
import math
import shutil
import zlib
from pathlib import Path

import pytest

import structxl_jax
from structxl_jax.cli.main import main

FIXTURES = Path(__file__).with_name("fixtures")
TEXTS = ["The keeper mends a lamp.", "Then the Miller sold 3 ropes near the café."]


def keys(*settings):
    return " ".join(f"--config.{setting}" for setting in settings)


# Only what size calls for. Rates, warm-up, dropout and the rest are as they were shipped.
SHORT = keys("data.length=32", "train.steps=12", "train.batch_size=8", "heldout.windows=16")
SMALL = f"{SHORT} {keys('model.width=16', 'model.max_positions=32')}"
PROBES = keys("probes.length=32", "probes.sentences=16", "probes.fit_pairs=32")
GRID = keys("sweep.batch_sizes=16", "sweep.epochs=2", "sweep.dropouts=0.1", "sweep.seeds=2")
CLASSIFY = "--config classify --data reviews.csv"

# By folder. The exports hold the unfinished `structxl` and `structbert`, and `tuned`.
TRAINING = {
    "structxl": f"pretrain --config structxl:tiny --data store {SMALL}",
    "structbert": f"pretrain --config structbert:tiny --data wordpiece-store {SMALL}",
    "continued": f"pretrain --config bert --init structbert-export --data wordpiece-store {SHORT}",
    "tuned": f"finetune {CLASSIFY} --init structxl-export",
    "tuning": f"finetune {CLASSIFY} --init structbert-export",
    "sweep": f"sweep {CLASSIFY} --init structbert-export {GRID}",
    "comparison": f"compare --config recipes:tiny --data wordpiece-store {SMALL} {PROBES} "
    + keys("compare.seeds=1"),
}
# The run that a signal stopped, in each unfinished folder. Earlier trials are done, later ones unstarted.
STOPPED = {
    "structxl": "structxl",
    "structbert": "structbert",
    "continued": "continued",
    "tuning": "tuning",
    "sweep": "sweep/batch16_rate3e-05_epochs2_dropout0.1_seed0",
    "comparison": "comparison/xlnet_rate0.002_seed0",
}
FINISHED = "comparison/bert_rate0.002_seed0"
EXPORTED = ["structxl", "structbert", "tuned"]

# Commands whose results follow from the fixtures, and so must stay the same.
READING = {
    "heldout": "evaluate --config heldout --data store --model structxl",
    "every checkpoint": f"evaluate --config heldout --data wordpiece-store --model {FINISHED} "
    "--every-checkpoint",
    "probes": f"evaluate --config probes --data wordpiece-store --model structbert-export {PROBES}",
    "classify": f"evaluate {CLASSIFY} --model tuned {keys('data.keep_seen=true')}",
    "predict": "predict --model tuned-export --data reviews.csv --out predictions.jsonl",
    "finished": f"{TRAINING['tuned']} --workdir tuned",
    **{
        f"given {task}": f"evaluate --config {task} --data {name}.jsonl --predictions {name}-predicted.jsonl"
        for task, name in [("glue:stsb", "pairs"), ("rank", "ranked"), ("squad:v2.0", "questions")]
    },
}
# Commands that start from defaults, which may get better. Only their keys must stay.
STARTING = {
    "prepare": "prepare corpus.jsonl --out new-store --tokenizer store --workers 1",
    "inspect": f"inspect --config structxl:tiny --data store {SMALL} {keys('objective.shuffle_rate=0.3')}",
    "report": "report structxl tuned sweep comparison --out report.html",
    "demo": f"demo --workdir . {SMALL} {keys('train.steps=0')}",  # it finds a store there, and makes none
    "sweep every checkpoint": f"sweep {CLASSIFY} --init {FINISHED} --workdir swept --every-checkpoint "
    + keys("train.batch_size=16", "train.epochs=0", "optimizer.learning_rate=0", "model.dropout=0.1")
    + f" {keys('sweep.seeds=1')}",
}

_TIMINGS = {"tokens_per_second", "batch_wait_share"}


def cases(names, quick):
    """The quick tests resume one folder of each format, and the full ones the others."""
    return [pytest.param(name, marks=[pytest.mark.full] * (name not in quick)) for name in names]


def expected(fixtures=FIXTURES):
    """What the release said, by the names above."""
    return json.loads(fixtures.with_name("expected.json").read_text())


def checksums(folder=FIXTURES):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {file.relative_to(folder).as_posix(): zlib.crc32(file.read_bytes()) for file in files}


@contextlib.contextmanager
def working_copy(folder, fixtures=FIXTURES):
    shutil.copytree(fixtures, folder, dirs_exist_ok=True)
    with contextlib.chdir(folder):
        yield


def run(command):
    """What the command prints with `--json`, with its paths made relative."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        code = main([*command.split(), "--json"])
    assert code == 0, f"structxl {command} exited with {code}"
    return json.loads(printed.getvalue().replace(f"{Path.cwd()}/", ""))


def resume(name, more_flags="", training=TRAINING, stopped=STOPPED):
    """Finishes a folder. Returns its result, each run's log, and vectors from its last weights."""
    result = run(f"{training[name]} --workdir {name} {more_flags}")
    logs = {log.parent.as_posix(): _logged(log) for log in sorted(Path(name).rglob("metrics.jsonl"))}
    checkpoints = Path(result.get("model", stopped.get(name, name)), "checkpoints")
    last = max(checkpoints.iterdir(), key=lambda step: int(step.name))
    return {"result": result, "logs": logs, "vectors": _load(last).embed(TEXTS).tolist()}


def saved_step(run_folder):
    return max(int(step.name) for step in Path(run_folder, "checkpoints").iterdir() if step.is_dir())


def resumed_from(run_folder):
    """The step at which a run's second start began, and whether that resume was exact."""
    _, start = map(json.loads, Path(run_folder, "starts.jsonl").read_text().splitlines())
    return start["step"], start["exact"]


def _load(model):
    """With the release's default window where today's, the trained length, is shorter than a text."""
    return structxl_jax.load(model, window=512 if str(model).startswith("structxl") else None)


def use(model):
    """What the Python API says of a model."""
    encoder = _load(model)
    said = {"tokens": encoder.tokens(TEXTS), "vectors": encoder.embed(TEXTS).tolist()}
    if model.startswith("tuned"):
        return said | {"predictions": encoder.predict([{"text": text} for text in TEXTS])}
    return said | {"scores": encoder.score(TEXTS).tolist()}


def _logged(file):
    lines = map(json.loads, file.read_text().splitlines())
    return [{key: value for key, value in line.items() if key not in _TIMINGS} for line in lines]


def differences(released, today, place=""):
    """Where today's JSON lacks a key of the release's, or has another value than rounding explains."""
    if isinstance(released, dict) and isinstance(today, dict):
        missing = [f"{place}/{key} is gone" for key in released if key not in today]
        pairs = [(key, released[key], today[key]) for key in released if key in today]
    elif isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        missing, pairs = [], zip(range(len(today)), released, today, strict=True)
    elif isinstance(released, float) and isinstance(today, float):
        floor = 2e-5 if "vectors" in place else 1e-7  # a vector's elements are near 1, or by chance near 0
        is_close = math.isclose(released, today, rel_tol=5e-5, abs_tol=floor)
        return [] if is_close else [f"{place} was {released} and is {today}"]
    else:
        return [] if released == today else [f"{place} was {released!r} and is {today!r}"]
    return missing + [found for key, old, new in pairs for found in differences(old, new, f"{place}/{key}")]


def key_paths(value, place=""):
    """Every key of a result, at any depth."""
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, place)}
    items = value.items() if isinstance(value, dict) else ()
    return {path for key, own in items for path in (f"{place}/{key}", *key_paths(own, f"{place}/{key}"))}
