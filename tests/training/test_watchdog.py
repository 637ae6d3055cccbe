import subprocess
import sys
import threading

import numpy as np
import pytest

import structxl_jax
from structxl_jax.data import heartbeat
from structxl_jax.data.prefetch import Prefetcher
from structxl_jax.training import stopping
from tests.processes import CHECKOUT, PATIENCE_SECONDS

HANG = """
import sys, threading
from tests.training.toy import ToyBatches, run_toy

def batches_that_hang(step, rows):
    if step == 2:
        threading.Event().wait()
    return ToyBatches()(step, rows)

run_toy(sys.argv[1], {"train.stall_minutes": 0.005}, batches=batches_that_hang)
"""


@pytest.mark.full
def test_a_run_that_hangs_prints_its_stacks_and_exits_1(tmp_path):
    command = [sys.executable, "-c", HANG, tmp_path]
    ended = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert ended.returncode == 1
    assert "in batches_that_hang" in ended.stderr and "raise train.stall_minutes" in ended.stderr


def polls_until_the_end(minutes, at_poll):
    """Runs the watch in this thread, with no waiting."""
    dog, polls = stopping.Watchdog(0), []
    dog._minutes, dog._end_process = minutes, dog._closed.set

    def wait(_):
        polls.append(at_poll(dog, len(polls)))
        return threading.Event.is_set(dog._closed)

    dog._closed.wait = wait
    dog._watch()
    return len(polls) - 1


def test_a_start_gets_an_hour_and_any_batch_taken_is_a_sign_of_life():
    def evaluating_for_100_polls(dog, poll):
        dog.training_has_begun()
        if poll < 100:
            with Prefetcher(lambda step, rows: step, range(1), np.arange(1)) as batches:
                list(batches)

    assert polls_until_the_end(2, lambda dog, poll: None) == 30 * stopping.POLLS_PER_LIMIT
    assert polls_until_the_end(2, evaluating_for_100_polls) == 100 + stopping.POLLS_PER_LIMIT


def test_scoring_a_dev_set_is_a_sign_of_life():
    encoder, before = structxl_jax.load(CHECKOUT / "tests/released/fixtures/tuned-export"), heartbeat.beats
    encoder.predict([{"text": "A text."}] * 100)
    assert heartbeat.beats > before + 1
