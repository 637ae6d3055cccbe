"""Two-task jobs on a real Slurm (Debian's slurm-wlm). It takes root, and is skipped where Slurm is absent."""

import json
import random
import sys

import pytest

from tests.launch import commands, offline
from tests.launch.commands import TRAIN_UNTIL_SIGNAL, pids_when_up, starts
from tests.launch.one_node_slurm import one_node_slurm
from tests.processes import wait_until

pytestmark = pytest.mark.full

STEPS = 120


@pytest.fixture(scope="module")
def cluster():
    offline.require("slurmctld", "slurmd", "munged", "sbatch", "nsenter")
    with one_node_slurm() as cluster:
        yield cluster


def submit(cluster, folder, command, tasks="--gpus-per-node=2"):
    flags = [tasks, "--cpus-per-task=1", "--time=20", "--grace=120", f"--log-dir={folder / 'my logs'}"]
    return cluster.run(*commands.launcher("slurm", *flags, "--max-restarts=1", "--", *command))


def submit_script(cluster, folder, script, *words):
    return submit(cluster, folder, commands.shell(script, folder, "$SLURM_PROCID", *words))


def ending(cluster, job):
    record = cluster.wait_for_end(job)
    return record["JobState"], record["ExitCode"], int(record["Restarts"])


def test_time_limit_brings_a_checkpoint_and_a_requeue(cluster, tmp_path):
    # One task saves for longer than the other and than KillWait, and must be left to finish.
    train = TRAIN_UNTIL_SIGNAL.replace("touch", "sleep $((ME * 12)); touch")
    script = f"[ $TURN = 2 ] && {commands.RECORD_WORDS} && exit 0; {train}"
    job = submit_script(cluster, tmp_path, script, *commands.AWKWARD_WORDS)
    pids_when_up(tmp_path, 2)
    cluster.run("scontrol", "update", f"JobId={job}", "TimeLimit=2")
    assert ending(cluster, job) == ("COMPLETED", "0:0", 1)
    assert len(list(tmp_path.glob("saved.*"))) == 2
    assert commands.recorded_words(tmp_path) == [commands.AWKWARD_WORDS] * 2


@pytest.mark.parametrize(("code", "restarts"), [(1, 1), (2, 0)])
def test_failure_ends_the_peer_and_is_requeued_unless_it_is_wrong_input(cluster, tmp_path, code, restarts):
    job = submit_script(cluster, tmp_path, f"[ $ME = 0 ] && sleep 600; sleep 1; exit {code}")
    assert ending(cluster, job) == ("FAILED", f"{code}:0", restarts)


def test_cancelled_job_saves_and_stays_cancelled(cluster, tmp_path):
    job = submit_script(cluster, tmp_path, TRAIN_UNTIL_SIGNAL.replace("touch", "sleep 3; touch"))
    pids_when_up(tmp_path, 2)
    cluster.run("scancel", job)
    assert ending(cluster, job)[::2] == ("CANCELLED", 0)
    assert (len(list(tmp_path.glob("saved.*"))), starts(tmp_path)) == (2, [1, 1])


def test_requeued_trainer_gives_the_losses_of_an_uninterrupted_run(cluster, tmp_path):
    choose = random.Random(0).choices
    vocabulary = ["".join(choose("abcdefgh", k=4)) for _ in range(40)]
    documents = [
        " ".join(" ".join(choose(vocabulary, k=8)).capitalize() + "." for _ in range(8)) for _ in range(200)
    ]
    (tmp_path / "corpus.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    structxl = [sys.executable, "-m", "structxl_jax"]
    store = tmp_path / "store"
    cluster.run(*structxl, "prepare", tmp_path / "corpus.jsonl", f"--out={store}", "--vocab-size=320")
    settings = "model.layers=1 model.width=16 data.length=32 heldout.windows=4 train.batch_size=4 "
    settings += f"train.steps={STEPS} train.log_every=1"

    def pretrain(name):
        overrides = [f"--config.{setting}" for setting in settings.split()]
        command = [*structxl, "pretrain", "--config=structxl:tiny", f"--data={store}", *overrides]
        return submit(cluster, tmp_path, [*command, f"--workdir={tmp_path / name}"], "--cpu-tasks-per-node=2")

    def losses(name):
        path = tmp_path / name / "metrics.jsonl"
        records = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
        return [(record["step"], record["loss"]) for record in records if "loss" in record]

    job = pretrain("requeued")
    wait_until(lambda: len(losses("requeued")) > 2, patience=300)
    cluster.run("scancel", "--signal=TERM", job)  # To the tasks alone, as the warning before the limit is.
    assert ending(cluster, job) == ("COMPLETED", "0:0", 1)
    assert "stopped with a checkpoint: requeueing" in (tmp_path / "my logs" / f"{job}.log").read_text()

    assert ending(cluster, pretrain("uninterrupted")) == ("COMPLETED", "0:0", 0)
    assert [step for step, _ in losses("requeued")] == list(range(STEPS + 1))
    assert losses("requeued") == losses("uninterrupted")
