"""The toy run as a command: `python -m tests.training.toy_command WORKDIR SETTINGS_JSON`."""

import json
import os
import signal
import sys

import jax

from structxl_jax.errors import StructXLError
from structxl_jax.training import hosts
from tests.training.toy import run_toy
from tests.training.toy_data import ToyBatches


def main(workdir, settings):
    signal_at = settings.pop("last_host_is_signalled_at", None)

    def evaluate_first(params):
        if jax.process_index() == jax.process_count() - 1:
            os.kill(os.getpid(), signal.SIGTERM)
        return {"loss": 0.0}

    def own_batches(step, rows):
        assert len(rows) == 16 // jax.process_count()
        return ToyBatches()(step, rows)

    fields = {"evaluate": evaluate_first} if signal_at is not None else {}
    try:
        hosts.start_jax()
        result = run_toy(workdir, settings, batches=own_batches, **fields)
    except StructXLError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    if hosts.is_first_host():
        print(json.dumps(result))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], json.loads(sys.argv[2])))
