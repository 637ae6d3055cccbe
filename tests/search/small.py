import numpy as np

from tests.faults.pair_files import write_beir
from tests.interop.folders import PIECES


def made_up(count, shortest=5, longest=12, seed=0):
    random = np.random.default_rng(seed)
    lengths = random.integers(shortest, longest + 1, count)
    return [" ".join(f"w{n}" for n in random.integers(6, PIECES, length)) for length in lengths]


def rows(texts):
    return [{"text": text} for text in texts]


def collection(folder, longest=12):
    """Each query has three words of its best document. Its second best is arbitrary."""
    texts = made_up(40, longest=longest)
    queries = {f"q{n}": " ".join(texts[n].split()[-3:]) for n in range(20)}
    judged = [(f"q{n}", f"d{n + 20 * other}", 2 - other) for n in range(20) for other in (0, 1)]
    return write_beir(folder, queries, {f"d{n}": text for n, text in enumerate(texts)}, judged)


def scores_of(result):
    """By the number of each document."""
    return np.array([hit["score"] for hit in sorted(result["hits"], key=lambda hit: int(hit["id"]))])


def min_max(scores):
    return (scores - scores.min()) / np.ptp(scores)
