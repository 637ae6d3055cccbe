"""The way of docs/serving.md on Banking77: each model's accuracy, and the speed of the last. Prints JSON.

    python benchmarks/serving.py --data "$STRUCTXL_DATA" --workdir serving

The runs resume. Nothing else should run while it times. It needs `.venv-full`.
"""

import argparse
import csv
import functools
import gzip
import json
from pathlib import Path
from typing import Any

import numpy as np
from races import onnx_peer, reading
from races.turns import ROUNDS, serve, take_turns

import structxl_jax as sx

_LENGTH, _SINGLE_TEXTS = 256, 200


def _file_of(folder: Path, name: str) -> onnx_peer.Model:
    return onnx_peer.served(folder / "onnx" / name, folder / "tokenizer.json", _LENGTH)


def accuracies(run: Path, data: Path, texts: list[str], labels: list[str]) -> dict[str, Any]:
    if not (folder := run.with_name(f"{run.name}-export")).exists():
        sx.export(run, folder, int8=True, data=data / "train.csv.gz")
    names = np.array(list(json.loads((folder / "config.json").read_bytes())["label2id"]))
    result = {"run": sx.evaluate("classify", data / "test.csv.gz", run)["accuracy"]}
    for name in ("model.onnx", "model_int8.onnx"):
        result[name] = 100 * float(np.mean(names[_file_of(folder, name)(texts).argmax(axis=1)] == labels))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the public data")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--untimed", action="store_true")
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    data, workdir, seed = arguments.data / "banking77", arguments.workdir, {"seed": arguments.seed}
    with gzip.open(data / "test.csv.gz", "rt", encoding="utf-8") as file:
        texts, labels = map(list, zip(*list(csv.reader(file))[1:], strict=True))
    sides: dict[str, Any] = {
        "ours": functools.partial(_file_of, workdir / "small-export", "model_int8.onnx"),
        "sentence-transformers": reading.peer_embedder,
    }
    singles = texts[:: len(texts) // _SINGLE_TEXTS]
    races = {"all texts": [texts], "one text": [[text] for text in singles]}
    if arguments.side:
        race, side = arguments.side
        step = functools.partial(reading.call_each, sides[side](), races[race])
        step()
        serve([step] * ROUNDS)
        return
    first, small = workdir / "first", workdir / "small"
    sx.finetune("classify", data / "train_10.csv.gz", reading.EMBEDDER, first, overrides=seed)
    sx.shrink(first, data / "train.csv.gz", small, overrides=seed | {"model.layers": 2})
    for run in (first, small):
        print(json.dumps({"model": run.name} | accuracies(run, data, texts, labels)), flush=True)
    for race in () if arguments.untimed else races:
        ours, theirs = take_turns(race, sides).values()
        timed = {
            "calls": len(races[race]),
            "seconds": np.median(ours),
            "ratio": np.median(np.divide(theirs, ours)),
        }
        print(json.dumps({"race": race} | timed), flush=True)


if __name__ == "__main__":
    main()
