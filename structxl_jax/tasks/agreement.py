"""How far a student's outputs agree with its teacher's, in the terms of the model's job.

N counts the outputs of a row: one, or one for each token.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.models.functional import MASKED


class Spread(NamedTuple):
    """Of the teacher's outputs or states on the held-out texts."""

    mean_C: np.ndarray
    variance: float  # summed over C


class Compared(NamedTuple):
    student_BNC: Array
    teacher_BNC: Array
    weight_BN: Array
    spread: Spread

    @property
    def error_BN(self) -> Array:
        """1 for a student that always gives the teacher's mean."""
        return jnp.square(self.student_BNC - self.teacher_BNC).sum(axis=2) / self.spread.variance


class Agreement(NamedTuple):
    meaning: str  # it follows the percentage
    measure: Callable[[Compared], tuple[Array, Array]]  # shares of 1, and their weights


def _same_highest(both: Compared) -> tuple[Array, Array]:
    return both.student_BNC.argmax(axis=2) == both.teacher_BNC.argmax(axis=2), both.weight_BN


def _cosine(both: Compared) -> tuple[Array, Array]:
    """Around the mean, since some models give any two texts a cosine above 0.9."""
    ours_BNC, theirs_BNC = both.student_BNC - both.spread.mean_C, both.teacher_BNC - both.spread.mean_C
    norms_BN = jnp.linalg.norm(ours_BNC, axis=2) * jnp.linalg.norm(theirs_BNC, axis=2)
    return (ours_BNC * theirs_BNC).sum(axis=2) / jnp.maximum(norms_BN, 1e-30), both.weight_BN


def _same_start(both: Compared) -> tuple[Array, Array]:
    ours_B, theirs_B = (jnp.where(both.weight_BN > 0, x[..., 0], MASKED).argmax(axis=1) for x in both[:2])
    return ours_B == theirs_B, both.weight_BN.max(axis=1)


SAME_CLASS = Agreement("of the texts get the teacher's class", _same_highest)
SAME_PIECE = Agreement("of the hidden tokens get the teacher's first guess", _same_highest)
SAME_START = Agreement("of the answers start where the teacher's do", _same_start)
COSINE = Agreement("is the mean cosine with the teacher's vectors, around their mean", _cosine)
EXPLAINED = Agreement(
    "of the variance of the teacher's scores is explained", lambda both: (1 - both.error_BN, both.weight_BN)
)


def same_labels(threshold: float) -> Agreement:
    def measure(both: Compared) -> tuple[Array, Array]:
        ours_BNC, theirs_BNC = (1 / (1 + jnp.exp(-logits_BNC)) >= threshold for logits_BNC in both[:2])
        return (ours_BNC == theirs_BNC).all(axis=2), both.weight_BN

    return Agreement("of the texts get exactly the teacher's labels", measure)


def same_tag(outside: int | None) -> Agreement:
    """Most words are outside any entity, and to agree on those says little."""

    def measure(both: Compared) -> tuple[Array, Array]:
        ours_BN, theirs_BN = both.student_BNC.argmax(axis=2), both.teacher_BNC.argmax(axis=2)
        is_same_BN = ours_BN == theirs_BN
        return is_same_BN, both.weight_BN * ~(
            is_same_BN & (theirs_BN == (-1 if outside is None else outside))
        )

    words = "words" if outside is None else "words in either model's entities"
    return Agreement(f"of the {words} get the teacher's tag", measure)
