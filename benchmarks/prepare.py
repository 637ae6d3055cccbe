"""Times `structxl prepare` beside bare SentencePiece, and compares 40 MB with 400 MB.

    python benchmarks/prepare.py --data "$STRUCTXL_DATA"

The corpus is the gzipped English Wikipedia sample, once and ten times over, with XLNet's vocabulary.
`prepare` is timed as a user runs it, from the start of Python. SentencePiece is timed on its encode calls
alone, with the text read and cut into lines beforehand.
"""

import argparse
import contextlib
import gzip
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import sentencepiece

THREADS = 2
POLL_SECONDS = 0.5


def read_lines(file: Path) -> list[str]:
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        return [line.strip() for line in lines if line.strip() and not line.startswith(("<doc ", "</doc>"))]


def time_sentencepiece(model: Path, texts: list[list[str]], copies: int) -> float:
    processor = sentencepiece.SentencePieceProcessor(model_file=str(model))
    start = time.perf_counter()
    for lines in texts * copies:
        processor.encode(lines, num_threads=THREADS)
    return time.perf_counter() - start


def measure_prepare(model: Path, files: list[Path], copies: int) -> tuple[float, int]:
    """Seconds, and the peak of the resident bytes of the command and its workers together."""
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(scratch, "corpus")
        corpus.mkdir()
        for index, file in enumerate(files * copies):
            shutil.copyfile(file, corpus / f"{index:05d}.gz")
        command = [sys.executable, "-m", "structxl_jax", "prepare", str(corpus), "--out", f"{scratch}/store"]
        start, peak = time.perf_counter(), 0
        with subprocess.Popen([*command, "--tokenizer", str(model), "--workers", str(THREADS)]) as job:
            process = psutil.Process(job.pid)
            while job.poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children()]))
                with contextlib.suppress(subprocess.TimeoutExpired):
                    job.wait(POLL_SECONDS)
        if job.returncode:
            raise SystemExit(job.returncode)
        return time.perf_counter() - start, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="holds enwiki/ and xlnet/spiece.model")
    parser.add_argument("--copies", type=int, default=10, help="of the sample, in the large corpus")
    arguments = parser.parse_args()
    model, files = arguments.data / "xlnet/spiece.model", sorted(arguments.data.glob("enwiki/*/*.gz"))
    texts = [read_lines(file) for file in files]
    megabytes = sum(len(line.encode()) + 1 for lines in texts for line in lines) / 1e6

    small_seconds, small_peak = measure_prepare(model, files, 1)
    large_seconds, large_peak = measure_prepare(model, files, arguments.copies)
    bare_seconds = time_sentencepiece(model, texts, arguments.copies)
    result = {
        "small": {"megabytes": megabytes, "seconds": small_seconds, "peak_megabytes": small_peak / 1e6},
        "large": {
            "megabytes": megabytes * arguments.copies,
            "seconds": large_seconds,
            "peak_megabytes": large_peak / 1e6,
        },
        "sentencepiece_seconds": bare_seconds,
        "share_of_sentencepiece_speed": bare_seconds / large_seconds,
        "time_growth": large_seconds / small_seconds,
        "memory_growth": large_peak / small_peak,
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
