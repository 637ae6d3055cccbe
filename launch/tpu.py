"""Runs a command on Cloud TPU slices, through queued resources.

    python launch/tpu.py run demo --project P --zone Z --tpu v5e-16 --spot -- structxl pretrain ...

`run` does everything. The other actions are its steps, and ways to look at a job or end it.
"""

from __future__ import annotations

import argparse
import collections
import shlex
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import pod
import programs
from contract import (
    DONE,
    WRONG_INPUT,
    LaunchError,
    add_grace,
    add_max_restarts,
    parse,
    run_main,
    say,
    seconds,
)
from tpu_hosts import Hosts, Job, Source
from tpu_request import ENDED, Request
from tpu_supervisor import Supervisor

ACTIONS = {
    "run": "create, install, start, restart, recreate after a preemption, and delete at the end",
    "create": "request the slices, and wait until they are granted",
    "install": "install this checkout on every host",
    "start": "start a command on every host, and return",
    "status": "print the state of the request and of its hosts",
    "logs": "print the end of each host's log",
    "stop": "stop the job with a checkpoint, and keep the slices",
    "delete": "stop the job with a checkpoint, and delete the slices",
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, summary in ACTIONS.items():
        action = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        action.set_defaults(takes_command=False)
        add = action.add_argument
        pod.add_place_arguments(action)
        if name in ("run", "create"):
            pod.add_slice_arguments(action)
            capacity = action.add_mutually_exclusive_group().add_argument
            capacity("--spot", action="store_true", help="use cheaper capacity that can be preempted")
            capacity("--reserved", action="store_true", help="use your reservation")
            add("--runtime", metavar="VERSION", help="the VM image (default: the one for the chip)")
            add("--label", action="append", default=[], metavar="KEY=VALUE", help="a label for the slices")
            add("--create-flag", action="append", default=[], metavar="=FLAG", help="for gcloud's create")
        if name != "create":
            add("--ssh-flag", action="append", default=[], metavar="=FLAG", help="for gcloud's ssh and scp")
        if name in ("run", "start"):
            pod.add_command_arguments(action)
        if name in ("run", "create", "stop", "delete"):
            add("--poll", type=seconds, default=30, metavar="SECONDS", help="between polls (default 30)")
        if name in ("run", "stop", "delete"):
            add_grace(action, seconds)
        if name == "run":
            add_max_restarts(action)
            add("--keep", action="store_true", help="do not delete the slices at the end")
        if name == "logs":
            pod.add_log_arguments(action)
    return parser


def log_words(arguments: argparse.Namespace) -> list[str]:
    return ["log", str(arguments.lines), *(["follow"] if arguments.follow else [])]


def create(request: Request) -> None:
    status = request.status()
    if status:
        request.require_as_asked(status)
    if status and status.state in ENDED:
        request.delete()
    if status is None or status.state in ENDED:
        request.create()
    last_state = ""
    while (status := request.status()) and status.state not in ("ACTIVE", *ENDED):
        if status.state != last_state:
            say(f"waiting: {status.state}")
        last_state = status.state
        time.sleep(request.arguments.poll)
    if status is None:
        raise LaunchError(f"someone deleted {request.name}. Run this again to request it anew.")
    if status.state != "ACTIVE":
        raise LaunchError(f"{request.name} is {status.state}: {status.error}. Run this again to retry.")


def delete(request: Request) -> None:
    # Google refuses to delete a request while it is changing.
    while (status := request.status()) and status.state in ("PROVISIONING", "SUSPENDING", "DELETING"):
        request.require_ours(status)
        say(f"waiting: {status.state}")
        time.sleep(request.arguments.poll)
    if status and status.state == "ACTIVE":
        request.require_ours(status)
        survey = Hosts(request, request.nodes(status)).stop(request.arguments.grace, request.arguments.poll)
        if survey.silent:
            say(f"{survey.silent} hosts cannot be reached: a job on them gets no last checkpoint")
    request.delete()


def print_status(request: Request) -> None:
    status = request.status()
    print(f"{request.name}: {f'{status.state}, {status.size}' if status else 'absent'}")
    if status and status.state == "FAILED":
        print(status.error)
    if status and status.state == "ACTIVE":
        nodes = request.nodes(status)
        for name, node in nodes.items():
            print(f"slice {name}: {node.state}")
        survey = Hosts(request, nodes).ask("report")
        for state, count in collections.Counter(map(str, survey.reports)).items():
            print(f"{count} hosts: {state}")
        if survey.silent:
            print(f"{survey.silent} hosts: cannot be reached. {survey.errors}")


def act_on_hosts(request: Request, scratch: Path) -> None:
    arguments, status = request.arguments, request.status()
    if status is None or status.state != "ACTIVE":
        state = status.state if status else "absent"
        raise LaunchError(
            f"{request.name} is {state}, so it has no hosts. Use the create action.", WRONG_INPUT
        )
    hosts = Hosts(request, request.nodes(status))
    if arguments.action == "logs":
        hosts.print_logs(log_words(arguments))
    elif arguments.action == "stop":
        survey = hosts.stop(arguments.grace, arguments.poll).require_all("stop the job")
        say(f"hosts: {', '.join(sorted(set(map(str, survey.reports))))}")
    elif hosts.ask("report").require_all("reach the agent").running:
        raise LaunchError(f"a job is running on {request.name}. Use the stop action first.", WRONG_INPUT)
    elif arguments.action == "install":
        hosts.install(Source(scratch))
    else:
        hosts.start(Job(arguments.command, pod.parse_slice(status.accelerator_type), len(status.nodes)))


def print_dry_run(request: Request, scratch: Path) -> None:
    """Prints the commands of an action that meets no trouble. With no --slices to go by, it assumes one."""
    arguments, action = request.arguments, request.arguments.action
    count = getattr(arguments, "slices", 1)
    nodes = [request.name] if count == 1 else [f"{request.name}-{index}" for index in range(count)]

    def show_on_hosts(*words: str) -> None:
        programs.show(*(Hosts(request, {}).agent_command(words, node) for node in nodes))

    programs.show(request.list_command())
    if action in ("run", "create"):
        programs.show(request.create_command())
    if action != "create":
        programs.show(request.list_command("tpu-vm"))
    if action in ("run", "install"):
        source = Source(scratch)
        programs.show(*(Hosts(request, {}).copy_command(source, node) for node in nodes))
        show_on_hosts("install", source.digest)
    if action in ("run", "start"):
        known = pod.trainer_variables(pod.parse_slice(arguments.tpu), count) if action == "run" else {}
        variables = [f"{name}={value}" for name, value in known.items()] or ["VARIABLES"]
        print(f"# JOB encodes: {shlex.join([*variables, *arguments.command])}".replace("\n", "\n# "))
        show_on_hosts("start", "JOB")
    if action in ("run", "status"):
        show_on_hosts("report")
    if action == "logs":
        show_on_hosts(*log_words(arguments))
    if action in ("stop", "delete"):
        show_on_hosts("stop")
    if action == "delete" or (action == "run" and not arguments.keep):
        programs.show(request.delete_command())


def act(request: Request, scratch: Path) -> int:
    arguments = request.arguments
    if arguments.action == "run":
        job = Job(arguments.command, pod.parse_slice(arguments.tpu), arguments.slices)
        try:
            return Supervisor(request, Source(scratch), job).run()
        except KeyboardInterrupt:
            say("a started job goes on, unsupervised. Run the same command to watch it again")
            raise
    if arguments.action in ("create", "delete", "status"):
        {"create": create, "delete": delete, "status": print_status}[arguments.action](request)
    else:
        act_on_hosts(request, scratch)
    return DONE


def main(words: Sequence[str]) -> int:
    arguments = parse(build_parser(), words)
    if "tpu" in arguments:
        pod.parse_slice(arguments.tpu)
    if arguments.command and not arguments.mounted:
        pod.check_paths(arguments.command)
    request = Request(arguments, "OWNER" if arguments.dry_run else programs.owner_mark())
    with tempfile.TemporaryDirectory(prefix="structxl-") as scratch:
        if arguments.dry_run:
            print_dry_run(request, Path(scratch))
            return DONE
        try:
            return act(request, Path(scratch))
        finally:
            request.say_what_is_billed()


if __name__ == "__main__":
    run_main(main)
