import numpy as np
import pytest

from structxl_jax.training.runs.health import diagnose, guesses

FALLING = np.linspace(6.5, 4, 40)


def logged(training, heldout=None, heldout_unigram=6.5):
    """A line each ten steps, and an evaluation on every tenth line."""
    lines = []
    for index, loss in enumerate(training, 1):
        lines.append({"step": 10 * index, "loss": loss, "token_loss": loss, "unigram_loss": 6.5})
        if index % 10 == 0:
            own = loss if heldout is None else heldout[index // 10 - 1]
            lines[-1] |= {"heldout_token_loss": own, "heldout_unigram_loss": heldout_unigram}
    return lines


@pytest.mark.parametrize(
    ("lines", "faults"),
    [
        ([], []),
        (logged(FALLING + np.random.default_rng(0).normal(0, 0.15, 40), [6, 5.4, 4.8, 4.2]), []),
        (logged([*FALLING[:38], 9.0]), []),
        (logged(FALLING, [8, 7.4, 6.8, 6.2], heldout_unigram=8.5), []),
        (logged([6.5] * 19), []),
        (logged([*FALLING[:30], *[5.9] * 10]), ["diverges"]),
        (logged([*FALLING[:12], None]), ["diverges"]),
        ([*logged(FALLING[:12]), {"step": 130, "loss": 5.7, "skipped_streak": 10}], ["diverges"]),
        (logged(FALLING, [5.9, 5.3, 4.7, 4.9]), ["overfits"]),
        (logged(FALLING, [6.2, 6, 5.9, 5.8]), ["overfits"]),
        (logged([6.45] * 20), ["stalls"]),
    ],
    ids=[
        *("new", "noisy", "one spike", "harder held-out text", "too early to tell"),
        *("rising", "not finite", "a streak", "held-out loss rises", "a wide gap", "flat"),
    ],
)
def test_only_a_sick_run_is_warned_of(lines, faults):
    assert list(diagnose(lines, steps=400)) == faults


def test_a_perfect_score_is_not_called_a_guess_where_nothing_could_beat_guessing():
    scores = {"commonest_accuracy": 95, "examples": 20}
    assert guesses(scores | {"accuracy": 100}) is None
    assert guesses(scores | {"accuracy": 95}).endswith("on 20 held-out examples, against 95.0%.")


@pytest.mark.parametrize(("accuracy", "is_guess"), [(59, True), (61, False)])
def test_a_lead_needs_two_standard_errors(accuracy, is_guess):
    assert bool(guesses({"accuracy": accuracy, "commonest_accuracy": 50, "examples": 100})) == is_guess
