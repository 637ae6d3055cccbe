"""Runs a command on the TPU slices of a GKE cluster, as an xpk workload.

    python launch/gke.py build --image IMAGE
    python launch/gke.py run demo --project P --zone Z --cluster C --tpu v5e-16 --image IMAGE -- structxl ...

The cluster restarts the workload after a preemption or a failure, so nothing need keep running here.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pod
import programs
from contract import DONE, WRONG_INPUT, LaunchError, add_grace, at_least, parse, run_main, say

ACTIONS = {
    "build": "build an image of this checkout, and push it",
    "run": "submit the workload, and return",
    "status": "print the workload's state",
    "logs": "print the end of each host's log",
    "delete": "stop the job with a checkpoint, and delete the workload",
}
OWNER_VARIABLE = "STRUCTXL_OWNER"
# xpk restarts on 42 and on 127 to 255 by itself. These are the other failures: all but 2, wrong input.
RESTART_ON = "1,3-126"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, summary in ACTIONS.items():
        action = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        action.set_defaults(takes_command=False)
        add = action.add_argument
        if name == "build":
            add("--dry-run", action="store_true", help="print the commands and run none")
        else:
            pod.add_place_arguments(action)
            add("--cluster", required=True, help="a cluster made by `xpk cluster create`")
            add("--namespace", default="default", help="the Kubernetes namespace (default: default)")
        if name in ("build", "run"):
            add("--image", required=True, help="such as REGION-docker.pkg.dev/PROJECT/REPO/structxl:1")
        if name == "run":
            pod.add_slice_arguments(action)
            pod.add_command_arguments(action)
            add(
                "--max-restarts", type=at_least(0), default=50, metavar="N", help="for any cause (default 50)"
            )
            add_grace(action, at_least(1), "; a preempted spot pod gets 15 at most")
            add("--xpk-flag", action="append", default=[], metavar="=FLAG", help="for `xpk workload create`")
        if name == "logs":
            pod.add_log_arguments(action)
    return parser


def quote_for_manifest(word: str) -> str:
    """Quotes for bash, in a form that the YAML and Kubernetes on the way leave alone.

    xpk pastes the command into YAML, where a line break would end it, and Kubernetes expands $(NAME) and $$
    even inside quotes.
    """
    if re.fullmatch(r"[\w@%+=:,./-]+", word, re.ASCII):
        return word
    plain = set(range(0x20, 0x7F)) - set(b"$'\\")
    return (
        "$'" + "".join(chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
    )


def state_of(jobset: dict[str, Any]) -> tuple[str, str]:
    """A JobSet's state in one word, and a sentence about it."""
    status = jobset.get("status", {})
    for condition in status.get("conditions", []):
        if condition["status"] == "True" and condition["type"] in ("Completed", "Failed"):
            return condition["type"].lower(), condition.get("message", "")
    if jobset["spec"].get("suspend"):
        return "queued", "it waits for slices, or gave them up to a workload of higher priority"
    ready = sum(job.get("ready", 0) for job in status.get("replicatedJobsStatus", []))
    wanted = sum(job["replicas"] for job in jobset["spec"]["replicatedJobs"])
    if ready < wanted:
        return "restarting" if status.get("restarts") else "starting", f"{ready} of {wanted} slices are ready"
    return "running", f"{ready} of {wanted} slices are ready"


def owner_of(jobset: dict[str, Any]) -> str | None:
    for job in jobset["spec"]["replicatedJobs"]:
        for container in job["template"]["spec"]["template"]["spec"]["containers"]:
            for variable in container.get("env") or []:
                if variable["name"] == OWNER_VARIABLE:
                    return variable.get("value")
    return None


class Workload:
    def __init__(self, arguments: argparse.Namespace, owner: str, kubeconfig: Path) -> None:
        self.arguments, self.owner = arguments, owner
        self.name: str = arguments.name
        self.place = [f"--{key}={getattr(arguments, key)}" for key in ("cluster", "project", "zone")]
        self.namespace = f"--namespace={arguments.namespace}"
        # A kubeconfig of its own: the user's context neither changes nor steers kubectl to another cluster.
        self.variables = {"KUBECONFIG": str(kubeconfig)}

    def _run(self, *command: str, capture: bool = True) -> str:
        if self.arguments.dry_run:
            programs.show(command)
            return ""
        # xpk asks one question: whether to overwrite a workload of the same name.
        return programs.run(command, capture=capture, variables=self.variables, standard_input="no\n")

    def _xpk(self, verb: str, *flags: str, capture: bool = True) -> None:
        self._run("xpk", "workload", verb, *self.place, self.namespace, *flags, capture=capture)

    def connect(self) -> None:
        """Listing makes xpk find the cluster and write its credentials for kubectl."""
        self._xpk("list", f"--filter-by-job={self.name}")

    def _read(self) -> dict[str, Any] | None:
        query = ["get", "jobset", self.name, self.namespace, "--ignore-not-found", "--output=json"]
        answer = self._run("kubectl", *query)
        return programs.parse_json(answer, "kubectl") if answer.strip() else None

    def _require_ours(self, jobset: dict[str, Any]) -> None:
        if owner_of(jobset) != self.owner:
            raise LaunchError(
                f"{self.name} exists, and this launcher did not create it for your account, so it will not "
                "replace or delete it. Choose another name.",
                WRONG_INPUT,
            )

    def run(self) -> None:
        arguments, wanted = self.arguments, pod.parse_slice(self.arguments.tpu)
        if jobset := self._read():
            self._require_ours(jobset)
            if (state := state_of(jobset)[0]) not in ("completed", "failed"):
                raise LaunchError(
                    f"{self.name} is {state}. Delete it first, or use another name.", WRONG_INPUT
                )
            say(f"replacing {self.name}, which has {state}")
            self.delete()
        variables = {**pod.trainer_variables(wanted, arguments.slices), OWNER_VARIABLE: self.owner}
        self._xpk(
            "create",
            f"--workload={self.name}",
            f"--tpu-type={wanted.accelerator_type}",
            f"--num-slices={arguments.slices}",
            f"--docker-image={arguments.image}",
            f"--max-restarts={arguments.max_restarts}",
            f"--restart-on-exit-codes={RESTART_ON}",
            f"--termination-grace-period-seconds={arguments.grace}",
            *(f"--env={name}={value}" for name, value in variables.items()),
            *arguments.xpk_flag,
            # With exec, the SIGTERM that xpk's script forwards reaches the trainer and not a subshell.
            f"--command=exec {' '.join(map(quote_for_manifest, arguments.command))}",
            capture=False,
        )

    def status(self) -> None:
        if jobset := self._read():
            state, detail = state_of(jobset)
            print(f"{self.name}: {state} ({detail}); restarts: {jobset.get('status', {}).get('restarts', 0)}")
        elif not self.arguments.dry_run:
            print(f"{self.name}: absent")

    def logs(self) -> None:
        if not self._read() and not self.arguments.dry_run:
            raise LaunchError(
                f"there is no workload {self.name}. Its logs are in Cloud Logging.", WRONG_INPUT
            )
        follow = ["--follow", "--max-log-requests=4096"] if self.arguments.follow else []
        pods = [f"--selector=xpk.google.com/workload={self.name}", self.namespace]
        self._run(
            "kubectl", "logs", *pods, "--prefix", f"--tail={self.arguments.lines}", *follow, capture=False
        )

    def delete(self) -> None:
        if jobset := self._read():
            self._require_ours(jobset)
        if jobset or self.arguments.dry_run:
            self._xpk("delete", f"--workload={self.name}")

    def say_what_is_billed(self) -> None:
        say(
            f"the cluster {self.arguments.cluster} and its TPU nodes are STILL BILLED, with or without a "
            f"workload. End them with `xpk cluster delete {shlex.join(self.place)}`"
        )


def build(arguments: argparse.Namespace) -> None:
    recipe = f"--file={pod.CHECKOUT / 'launch/Dockerfile'}"
    for command in (
        # TPU hosts are x86, whatever the laptop is.
        ["docker", "build", "--platform=linux/amd64", recipe, f"--tag={arguments.image}", str(pod.CHECKOUT)],
        ["docker", "push", arguments.image],
    ):
        if arguments.dry_run:
            programs.show(command)
        else:
            programs.run(command, capture=False)


def main(words: Sequence[str]) -> int:
    arguments = parse(build_parser(), words)
    if arguments.action == "build":
        build(arguments)
        return DONE
    if arguments.action == "run":
        pod.parse_slice(arguments.tpu)
        if not arguments.mounted:
            pod.check_paths(arguments.command)
    owner = "OWNER" if arguments.dry_run else programs.owner_mark()
    with tempfile.TemporaryDirectory(prefix="structxl-") as scratch:
        workload = Workload(arguments, owner, Path(scratch, "kubeconfig"))
        workload.connect()
        try:
            getattr(workload, arguments.action)()
        finally:
            if not arguments.dry_run:
                workload.say_what_is_billed()
    return DONE


if __name__ == "__main__":
    run_main(main)
