"""Holds the launchers' commands against the real gcloud, xpk and kubectl, where those are on PATH."""

import json
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import gke
import pod
import pytest

from tests.launch import commands, offline
from tests.manual import pages

pytestmark = pytest.mark.full

PLACE = ["demo", "--project=my-project", "--zone=us-west4-a"]
GKE_PLACE = [*PLACE, "--cluster=c"]
TPU_ACTIONS = [
    ["run", *PLACE, "--tpu=v5e-16", "--spot", "--ssh-flag=--internal-ip", "--", "true"],
    ["create", *PLACE, "--tpu=v4-32", "--slices=2", "--reserved", "--create-flag=--internal-ips"],
]
GKE_ACTIONS = [
    ["run", *GKE_PLACE, "--tpu=v5e-16", "--image=i", "--", "true"],
    ["logs", *GKE_PLACE, "--follow"],
    ["delete", *GKE_PLACE],
]


def rehearsed(launcher, words):
    result = commands.launch(launcher, words[0], "--dry-run", *words[1:])
    assert result.returncode == 0, result.stderr
    return [command for line in result.stdout.splitlines() if (command := shlex.split(line, comments=True))]


@pytest.mark.parametrize(
    ("program", "depth", "launcher", "actions"),
    [("gcloud", 5, "tpu", TPU_ACTIONS), ("xpk", 3, "gke", GKE_ACTIONS), ("kubectl", 2, "gke", GKE_ACTIONS)],
    ids=["gcloud", "xpk", "kubectl"],
)
def test_every_flag_is_in_the_programs_help(tmp_path, program, depth, launcher, actions):
    offline.require(program)
    used = {}
    for command in (command for words in actions for command in rehearsed(launcher, words)):
        if command[0] == program:
            flags = {word.partition("=")[0] for word in command if word.startswith("--")}
            used.setdefault(tuple(command[:depth]), set()).update(flags)
    assert len(used) >= 2
    shared = offline.run(["kubectl", "options"], tmp_path).stdout if program == "kubectl" else ""
    for subcommand, flags in used.items():
        text = re.sub(r"\x1b\[[\d;]*m", "", offline.run([*subcommand, "--help"], tmp_path).stdout)
        assert flags <= set(re.findall(r"--[a-z-]+", text + shared)), subcommand


@pytest.mark.parametrize(
    "words", [w for w in pages.commands() if w[0] in pages.OTHERS_PROGRAMS], ids=" ".join
)
def test_the_manuals_commands_are_in_the_programs_help(tmp_path, words):
    offline.require(words[0])
    text = re.sub(r"\x1b\[[\d;]*m", "", offline.run([*words, "--help"], tmp_path).stdout)
    assert words[0] not in ("gcloud", "xpk") or " ".join(words[:3]) in text
    assert {word.partition("=")[0] for word in words if word.startswith("--")} <= set(
        re.findall(r"--[a-z-]+", text)
    )


def test_request_that_real_gcloud_sends_is_read_back_as_ours_and_deleted(tmp_path):
    offline.require("gcloud")
    create = commands.launcher("tpu", "create", *PLACE, "--tpu=v5e-16", "--slices=2", "--spot", "--label=a=b")
    delete = commands.launcher("tpu", "delete", *PLACE)
    script = f"{shlex.join(create)} && {shlex.join(delete)}"
    result = offline.run(
        [sys.executable, Path(__file__).with_name("tpu_api.py"), "sh", "-c", script], tmp_path
    )
    body = json.loads(result.stdout)
    assert "spot" in body and body["tpu"]["nodeSpec"][0]["node"]["labels"]["a"] == "b"
    assert "demo (2 x v5litepod-16) is ACTIVE: STILL BILLED" in result.stderr
    assert result.stderr.endswith("nothing is billed for it\n")


def manifest(folder, slice_name, command):
    """What real xpk would hand to Kubernetes."""
    offline.require("xpk")
    words = ["run", *GKE_PLACE, f"--tpu={slice_name}", "--slices=2", "--image=example/i:1", "--", *command]
    path = folder / "manifest.yaml"
    offline.run([*rehearsed("gke", words)[-1], "--dry-run", f"--output-manifest-file={path}"], folder)
    jobset = pytest.importorskip("yaml").safe_load(path.read_text())
    job = jobset["spec"]["replicatedJobs"][0]["template"]["spec"]
    return jobset, job, job["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("slice_name", ["v4-512", "v5e-256", "v5p-128", "v6e-256"])
def test_xpk_agrees_on_the_chips_and_restarts_on_all_but_wrong_input(tmp_path, slice_name):
    jobset, job, container = manifest(tmp_path, slice_name, ["true"])
    chips = job["parallelism"] * container["resources"]["limits"]["google.com/tpu"]
    assert chips == pod.parse_slice(slice_name).devices
    final_unless = job["podFailurePolicy"]["rules"][0]["onExitCodes"]
    assert (final_unless["operator"], final_unless["values"]) == ("NotIn", [1, *range(3, 256)])
    assert job["template"]["spec"]["terminationGracePeriodSeconds"] == 300
    assert gke.owner_of(jobset) == "OWNER"


def test_xpks_own_script_passes_words_the_signal_and_the_exit_code(tmp_path):
    script = f"{commands.RECORD_WORDS}; {commands.TRAIN_UNTIL_SIGNAL}"
    command = commands.shell(script, tmp_path, "0", *commands.AWKWARD_WORDS)
    *_, container = manifest(tmp_path, "v5e-16", command)
    with subprocess.Popen(container["command"]) as process:
        commands.pids_when_up(tmp_path, 1)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 42
    assert commands.recorded_words(tmp_path) == [commands.AWKWARD_WORDS]
