"""The toy run as one host of several: `python -m tests.training.toy_command WORKDIR SETTINGS_JSON`.

On a fresh start, the last host alone gets SIGTERM, as it builds its first batch.
"""

import json
import os
import signal
import sys

import jax

from structxl_jax.errors import StoppedBySignal
from structxl_jax.training.devices import hosts
from tests.training.toy import run_toy
from tests.training.toy_data import ToyBatches


def batches_of_this_host(step, rows):
    assert list(rows) == list(range(8 * jax.process_index(), 8 * jax.process_index() + 8))
    if step == 0 and not hosts.is_first_host():
        os.kill(os.getpid(), signal.SIGTERM)
    return ToyBatches()(step, rows)


if __name__ == "__main__":
    hosts.start_jax()
    try:
        run_toy(sys.argv[1], json.loads(sys.argv[2]), batches=batches_of_this_host)
    except StoppedBySignal as stop:
        sys.exit(stop.exit_code)
