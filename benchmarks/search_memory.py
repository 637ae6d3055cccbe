"""Peak memory and seconds of `structxl search`, at one size and at ten times it, beside what it must hold.

    python benchmarks/search_memory.py --data "$STRUCTXL_DATA"

The documents are Wikipedia's paragraphs. The model is an untrained Tiny, whose vectors have 128 numbers.
"""

import argparse
import gzip
import itertools
import os
import sqlite3
import tempfile
from pathlib import Path

from growth import measure

_STRUCTXL = ["-m", "structxl_jax"]
_SHORTEST_PARAGRAPH = 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the public data")
    parser.add_argument("--documents", type=int, default=5000)
    arguments = parser.parse_args()
    sizes = arguments.documents, 10 * arguments.documents
    with tempfile.TemporaryDirectory() as scratch:
        store, model, files = (
            Path(scratch, "store"),
            Path(scratch, "run"),
            [Path(scratch, f"{n}.txt") for n in sizes],
        )
        for size, file in zip(sizes, files, strict=True):
            parts = (
                gzip.decompress(part.read_bytes()) for part in sorted(arguments.data.glob("enwiki/AA/*"))
            )
            lines = (
                line for part in parts for line in part.splitlines(True) if len(line) > _SHORTEST_PARAGRAPH
            )
            with file.open("wb") as stream:
                stream.writelines(itertools.islice(lines, size))
        measure([*_STRUCTXL, "prepare", files[0], "--out", store, "--vocab-size", 8000])
        keys = "--config bert:tiny --config.train.steps=0 --config.data.length=256 --config.heldout.windows=8"
        measure([*_STRUCTXL, "pretrain", "--data", store, "--workdir", model, *keys.split()])
        for size, file in zip(sizes, files, strict=True):
            os.environ["XDG_CACHE_HOME"] = str(cache := Path(scratch, f"cache{size}"))
            words = [*_STRUCTXL, "search", "--model", model, "--data", file, "--out", cache / "hits.jsonl"]
            first, second = (measure([*words, "--query", query]) for query in ("a river", "an election"))
            (vectors,), (index,) = cache.rglob("*.sqlite"), cache.rglob("*.npz")
            (held,) = (
                sqlite3.connect(vectors).execute("SELECT sum(length(vectors)) FROM documents").fetchone()
            )
            megabytes = (count / 2**20 for count in (file.stat().st_size, held, index.stat().st_size))
            print(f"{size:,} documents: first {first}, second {second};", end=" ")
            print("text {:.0f} MB, vectors {:.0f} MB, BM25 {:.0f} MB".format(*megabytes), flush=True)


if __name__ == "__main__":
    main()
