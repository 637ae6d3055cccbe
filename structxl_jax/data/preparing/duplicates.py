"""Remembers which documents have been seen, in 16 bytes each."""

import os
from pathlib import Path

import numpy as np

from structxl_jax.data.preparing.encoding import DIGEST_DTYPE


class SeenDocuments:
    """Sorted runs of digests, merged as they grow, and a log from which an interrupted job rebuilds them."""

    def __init__(self, log: Path, count: int) -> None:
        self._log = log
        with log.open("ab") as file:
            file.truncate(count * DIGEST_DTYPE.itemsize)
        self._runs = [np.sort(np.fromfile(log, DIGEST_DTYPE))] if count else []

    def add(self, digests_D: np.ndarray) -> np.ndarray:
        """Which of these are new. Of copies among them, the first is."""
        distinct, first = np.unique(digests_D, return_index=True)
        for run in self._runs:
            is_new = run.take(run.searchsorted(distinct), mode="clip") != distinct
            distinct, first = distinct[is_new], first[is_new]
        with self._log.open("ab") as file:
            file.write(distinct.tobytes())
        if len(distinct):
            self._runs.append(distinct)
        while len(self._runs) > 1 and len(self._runs[-2]) < 2 * len(self._runs[-1]):
            self._runs[-2:] = [np.concatenate(self._runs[-2:])]
            self._runs[-1].sort(kind="stable")
        is_new_D = np.zeros(len(digests_D), bool)
        is_new_D[first] = True
        return is_new_D

    def sync(self) -> None:
        with self._log.open("ab") as file:
            os.fsync(file.fileno())
