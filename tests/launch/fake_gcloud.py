"""Cloud TPU as gcloud shows it. Each host is a folder, in which the agent and its job really run."""

import contextlib
import functools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

from tests.launch import fork_server
from tests.launch.commands import write_program
from tests.processes import wait_until

# Stands in for uv, whose real work needs the network.
UV = 'echo "$@" >>~/uv-calls; [ ! -e ~/../../broken-install ]'
HOSTS_PER_SLICE = 2
ENVIRONMENT_LOCK = threading.Lock()
compiled = functools.cache(compile)


def call_agent(file, words, variables):
    """Runs the copy of the agent that a host holds. Returns its exit code, output and error."""
    output, agent = [], {"__file__": str(file), "__name__": "agent"}
    with ENVIRONMENT_LOCK, mock.patch.dict(os.environ, variables, clear=True):
        exec(compiled(file.read_text(), "agent", "exec"), agent)
        agent["os"] = SimpleNamespace(**vars(os) | {"write": lambda _, line: output.append(line)})
        agent["subprocess"] = SimpleNamespace(**vars(subprocess) | {"Popen": fork_server.popen})
        try:
            agent["main"](*words)
        except SystemExit as failure:
            return 1, "", f"{failure.code}\n"
    return 0, b"".join(output).decode(), ""


class FakeGcloud:
    def __init__(self, folder):
        self.folder = folder
        self.path = f"{folder / 'bin'}:{os.environ['PATH']}"
        self.account = "ada@example.com"
        self.requests = {}
        self.calls = []
        self.changes = []  # Each create and delete, in order.
        # The states that each new request goes through, one at each listing.
        self.lives = []
        self.node_state = "READY"
        self.healths = []  # The nodes' health at each of the next listings. After those they are healthy.
        self.health = "HEALTHY"
        self.unreachable = set()
        self.repeat_ssh = False
        self.through_bash = False  # Otherwise the agent is called in this process, which is far quicker.
        self.before_call = lambda words: None  # May return an error to answer with.
        (folder / "bin").mkdir(parents=True)
        write_program(folder / "bin/python3", f'exec "{sys.executable}" -S "$@"')

    def __call__(self, command, **_):
        assert command[0] == "gcloud"
        self.calls.append(command)
        words = [word for word in command[1:] if not word.startswith("--")]
        flags = dict(word[2:].partition("=")[::2] for word in command if word.startswith("--"))
        if words == ["config", "get", "account"]:
            return subprocess.CompletedProcess(command, 0, self.account + "\n", "")
        assert words[:2] == ["compute", "tpus"] and (flags["project"], flags["zone"]) == ("p", "z")
        if error := self.before_call(words[2:]):
            return subprocess.CompletedProcess(command, 1, "", f"ERROR: {error}")
        handler = getattr(self, f"_{words[2].replace('-', '_')}_{words[3]}")
        return subprocess.CompletedProcess(command, *handler(*words[4:], flags=flags))

    def add(self, name, states, labels, accelerator_type="v5litepod-16", count=None):
        nodes = [f"{name}-{index}" for index in range(count)] if count else [name]
        spec = {"multisliceParams": {"nodeCount": count}} if count else {"nodeId": name}
        spec["node"] = {"acceleratorType": accelerator_type, "labels": labels}
        self.requests[name] = {"states": list(states), "spec": spec, "nodes": nodes, "initiator": "SERVICE"}
        self.node_state = "READY"
        for home in self.homes(*nodes):
            write_program(home / "structxl/tools/bin/uv", UV)

    def move(self, name, *states, initiator="SERVICE"):
        self.requests[name].update(states=list(states), initiator=initiator)

    def homes(self, *nodes):
        return [self.folder / "hosts" / f"{node}-w-{i}" for node in nodes for i in range(HOSTS_PER_SLICE)]

    def kill_jobs(self, homes=None):
        for home in (self.folder / "hosts").glob("*") if homes is None else homes:
            job = home / "structxl/job.json"
            if job.exists() and not job.with_name("ending.json").exists():
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(json.loads(job.read_text())["group"], signal.SIGKILL)

    def _queued_resources_list(self, flags):
        records = []
        for name, request in list(self.requests.items()):
            states = request["states"]
            request["now"] = now = states.pop(0) if len(states) > 1 else states[0]
            if now is None:
                del self.requests[name]
                continue
            state = {"state": now, "stateInitiator": request["initiator"]}
            if now == "FAILED":
                state["failedData"] = {"error": {"message": "no capacity in the zone"}}
            path = f"projects/p/locations/z/queuedResources/{name}"
            records.append({"name": path, "state": state, "tpu": {"nodeSpec": [request["spec"]]}})
        return 0, json.dumps(records), ""

    def _queued_resources_create(self, name, flags):
        if name in self.requests:
            return 1, "", "ERROR: ALREADY_EXISTS"
        self.changes.append(f"create {name}")
        labels = dict(label.split("=") for label in flags["labels"].split(","))
        life = self.lives.pop(0) if self.lives else ["ACTIVE"]
        self.add(name, life, labels, flags["accelerator-type"], int(flags.get("node-count", 0)))
        return 0, "", ""

    def _queued_resources_delete(self, name, flags):
        request = self.requests[name]
        if request["now"] in ("PROVISIONING", "SUSPENDING") or "force" not in flags:
            return 1, "", "ERROR: FAILED_PRECONDITION"
        self.changes.append(f"delete {name}")
        homes = self.homes(*self.requests.pop(name)["nodes"])
        self.kill_jobs(homes)
        for home in homes:
            shutil.rmtree(home, ignore_errors=True)
        return 0, "", ""

    def _tpu_vm_list(self, flags):
        self.health = self.healths.pop(0) if self.healths else "HEALTHY"
        node = {"state": self.node_state, "health": self.health, "networkEndpoints": [{}] * HOSTS_PER_SLICE}
        names = [name for request in self.requests.values() for name in request["nodes"]]
        return 0, json.dumps([{"name": f"projects/p/locations/z/nodes/{name}", **node} for name in names]), ""

    def _tpu_vm_scp(self, *paths, flags):
        assert flags["worker"] == "all"
        for home in self.homes(paths[-1].removesuffix(":")):
            for path in paths[:-1]:
                shutil.copy(path, home)
        return 0, "", ""

    def _tpu_vm_ssh(self, node, flags):
        assert flags["worker"] == "all"
        is_up = self.health == "HEALTHY"
        homes = [home for home in self.homes(node) if is_up and home.name not in self.unreachable]
        results = [(0, "Welcome to Ubuntu\n", "")]
        if len(homes) < HOSTS_PER_SLICE:
            results.append((255, "", "Connection timed out\n"))
        with ThreadPoolExecutor() as pool:
            if self.repeat_ssh:  # The first answer is lost, and a job that it started ends before the retry.
                list(pool.map(lambda home: self._shell(home, flags["command"]), homes))
                if "agent.py start" in flags["command"]:
                    wait_until(lambda: all((home / "structxl/ending.json").exists() for home in homes))
            results += pool.map(lambda home: self._shell(home, flags["command"]), homes)
        codes, outputs, errors = zip(*results, strict=True)
        if "agent.py log" in flags["command"]:
            print("".join(outputs))
        return max(codes), "".join(outputs), "".join(errors)

    def _shell(self, home, script):
        variables = {"HOME": str(home), "HOSTNAME": home.name, "PATH": self.path}
        agent, words = re.search(r"python3 (\S+) ([^;]*)", script).groups()
        if (home / agent).exists() and not self.through_bash:
            return call_agent(home / agent, words.split(), variables)
        result = subprocess.run(
            ["bash", "-c", script], cwd=home, env=variables, capture_output=True, text=True
        )
        return result.returncode, result.stdout, result.stderr
