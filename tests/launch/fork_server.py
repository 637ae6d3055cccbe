"""Starts the agent's detached process by a fork, since a new interpreter would be most of a test's time."""

import functools
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace


def popen(command, *, stdin, stdout, stderr, pass_fds, start_new_session):
    """Stands in for `subprocess.Popen` of a Python script whose last argument is the passed descriptor."""
    assert (command[0], stdin, stderr, start_new_session) == (
        sys.executable,
        subprocess.DEVNULL,
        stdout,
        True,
    )
    server, _ = _server()
    request = json.dumps([command[1:-1], dict(os.environ)]).encode()
    socket.send_fds(server, [request], [stdout.fileno(), *pass_fds])
    return SimpleNamespace(pid=int(server.recv(32)))


@functools.cache
def _server():
    ours, theirs = socket.socketpair()
    with theirs:
        return ours, subprocess.Popen([sys.executable, "-S", __file__], stdin=theirs)


def _serve(client):
    """Returns only in a new child, which is then set up as `popen` was asked."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, descriptors, _, _ = socket.recv_fds(client, 2**16, 2)
        if not request:  # The tests have ended.
            sys.exit()
        if os.fork() == 0:
            break
        for descriptor in descriptors:
            os.close(descriptor)
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    client.send(str(os.getpid()).encode())
    (words, variables), (log, passed) = json.loads(request), descriptors
    for source, stream in [(os.open(os.devnull, os.O_RDONLY), 0), (log, 1), (log, 2)]:
        os.dup2(source, stream)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = [*words, str(passed)]


if __name__ == "__main__":
    exec((Path(__file__).parents[2] / "launch/tpu_agent.py").read_text(), {"__name__": "for its imports"})
    _serve(connection := socket.socket(fileno=0))
    exec(Path(sys.argv[0]).read_text(), {"__name__": "__main__", "__file__": sys.argv[0]})
