"""Injects faults into a two-process run, and checks that it ends exactly as an uninterrupted run does.

    python -m benchmarks.fault_drill --faults 100 --place bucket

Both tasks have dropout and memory; `structxl` is the real command. It exits 1 on any difference.
If a host ends when it should not, or with another exit code, the drill stops and prints both hosts' logs.
The bucket is an emulator (requirements-full.txt). A full disk is a file size limit of zero (Linux only).
"""

import argparse
import collections
import contextlib
import functools
import itertools
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from structxl_jax.data.store import MANIFEST
from structxl_jax.errors import StructXLError
from structxl_jax.files.paths import open_path, upload
from structxl_jax.files.staging import staged
from structxl_jax.training.devices.hosts import start_jax
from structxl_jax.training.runs.run import Run
from tests.training.bucket_emulator import Emulator, emulated_bucket
from tests.training.small_runs import logged, parameter_bytes, pretrain_words, write_corpus
from tests.training.troubled_hosts import Fault, Start, limit_files

STEPS_PER_FAULT = 8
SPARE_STEPS = 150  # a data worker that is stopped has built many batches ahead


ANYWHERE = [
    Fault("SIGKILL to the coordinator", "saving", -signal.SIGKILL),
    Fault("SIGTERM to the worker", "training", 42),
    Fault("SIGSTOP to a data worker", "training", 1),
    Fault("SIGKILL to the worker", "saving", -signal.SIGKILL),
    Fault("SIGTERM to the coordinator", "saving", 42),
    Fault("SIGKILL to a data worker", "training", 1),
    Fault("SIGKILL to the coordinator", "restoring", -signal.SIGKILL),
    Fault("SIGKILL to the worker", "training", -signal.SIGKILL),
]
FAULTS = {
    "disk": [Fault("full disk", "training", None), Fault("full disk", "saving", 1), *ANYWHERE],
    "bucket": [
        Fault("short outage", "saving", None),
        Fault("full disk", "training", None),
        Fault("long outage", "saving", 1),
        Fault("long outage", "restoring", 1),
        Fault("short outage", "restoring", None),
        Fault("outage of the logs", "training", None),
        *ANYWHERE,
        Fault("full disk", "starting", 1),  # as the store is copied
    ],
}


def train_model(store: str, workdir: str, settings: Mapping[str, Any]) -> int:
    from structxl_jax.cli.main import main

    return main(pretrain_words(store, workdir, settings))


def train_toy(store: str, workdir: str, settings: Mapping[str, Any]) -> int:
    """All of the command but its model and batches, which take most of the time."""
    from structxl_jax.jobs.progress import training_progress
    from tests.training.toy import run_toy

    try:
        staged(store, MANIFEST)
        start_jax()
        with training_progress() as observer:
            run_toy(workdir, {"execution.devices": 0, **settings}, observer)
    except StructXLError as error:
        limit_files(os.getpid(), resource.RLIM_INFINITY)
        traceback.print_exc()
        return error.exit_code
    return 0


TASKS = {"toy": train_toy, "structxl": train_model}


def by_start(faults: Sequence[Fault]) -> Iterator[list[Fault]]:
    """Groups the faults by the start that suffers them. Only a group's last fault may end the processes."""
    pending = list(faults)
    while pending:
        last = next((fault for fault in pending if fault.exit_code is not None), pending[-1])
        # A start that is to stall has a limit so short that a slow save would pass it.
        has_room = last.moment in ("training", "saving") and "SIGSTOP" not in last.what
        earlier = pending[: pending.index(last)] if has_room else []
        restoring = [fault for fault in earlier if fault.moment == "restoring"][:1]
        chosen = [*restoring, *(fault for fault in earlier if fault.moment != "restoring"), last]
        for fault in chosen:
            pending.remove(fault)
        yield chosen


def drill(
    folder: Path, task: str, faults: Sequence[Fault], seed: int, emulator: Emulator | None
) -> dict[str, Any]:
    write_corpus(folder / "store")
    place = open_path("gs://bucket" if emulator else folder)
    for file in folder.glob("store/**/*.*") if emulator else ():
        upload(file, place / file.relative_to(folder))
    os.environ.update(JAX_NUM_CPU_DEVICES="1", STRUCTXL_STAGE_DIR=str(folder / "staged"))
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder / "compiled"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    imports = ["structxl_jax.jobs.pretrain"]
    multiprocessing.set_forkserver_preload([*imports, "tensorboardX", *["gcsfs"] * bool(emulator)])
    steps, chance = SPARE_STEPS + STEPS_PER_FAULT * len(faults), random.Random(seed)
    calm, troubled = folder / "calm", place / "troubled"

    def start(workdir: object, last: Fault | None = None) -> Start:
        settings: dict[str, Any] = {"train.steps": steps, "train.log_every": 1, "train.eval_every": 50}
        # Where the end comes many steps after the fault, no checkpoint is to count them as done.
        settings["train.checkpoint_every"] = 0 if not last or last.exit_code == 1 else 100
        if last and "data worker" in last.what:
            settings |= {"execution.data_workers": 1, "train.stall_minutes": 0.15 * ("SIGSTOP" in last.what)}
        if is_new_host := last and last.moment == "starting":
            shutil.rmtree(folder / "staged")
        train = functools.partial(TASKS[task], str(place / "store"), str(workdir), settings)
        return Start(train, folder, emulator, 0 if is_new_host else resource.RLIM_INFINITY)

    with start(calm) as hosts:
        hosts.expect_end(0, "no fault")
    for number, start_faults in enumerate(by_start(faults)):
        print(f"start {number + 1}: {', '.join(map(str, start_faults))}", file=sys.stderr, flush=True)
        with start(troubled, start_faults[-1]) as hosts:
            if number == 0:
                hosts.save()  # so that every later start has something to restore
            for fault in start_faults:
                hosts.suffer(fault, chance)
    with start(troubled) as hosts:
        hosts.expect_end(0, "no fault")
    return {
        "faults": collections.Counter(map(str, faults)),
        "resumed_from": [line["step"] for line in logged(troubled, "starts.jsonl")],
        "steps": steps,
        "same_parameters": parameter_bytes(troubled) == parameter_bytes(calm),
        "same_log": logged(troubled) == logged(calm),
        "none_damaged": not Run(troubled).checkpoints.set_aside_names(),
    }


def choose_faults(place: str, count: int, seed: int) -> list[Fault]:
    """The table once in its order, and then at random, two in three of them faults that pass."""
    table, chance = FAULTS[place], random.Random(seed)
    passing = [fault for fault in table if fault.exit_code is None]
    ending = [fault for fault in table if fault.exit_code is not None]
    more = [*itertools.islice(itertools.cycle(ending), max(0, count - len(table)) // 3)]
    more += itertools.islice(itertools.cycle(passing), max(0, count - len(table) - len(more)))
    chance.shuffle(more)
    return [*table[:count], *more]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--place", choices=list(FAULTS), default="bucket", help="of the store and the run")
    parser.add_argument("--task", choices=list(TASKS), default="toy")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    jax.config.update("jax_platforms", "cpu")
    faults = choose_faults(arguments.place, arguments.faults, arguments.seed)
    bucket = emulated_bucket() if arguments.place == "bucket" else contextlib.nullcontext()
    with tempfile.TemporaryDirectory() as folder, bucket as emulator:
        result = drill(Path(folder), arguments.task, faults, arguments.seed, emulator)
    print(json.dumps(result, indent=2))
    return 0 if result["same_parameters"] and result["same_log"] and result["none_damaged"] else 1


if __name__ == "__main__":
    sys.exit(main())
