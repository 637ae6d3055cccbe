"""Runs gcloud, xpk and their kin, or under --dry-run prints what would be run."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from contract import WRONG_INPUT, LaunchError

WHERE_TO_GET = {
    "docker": "Install Docker.",
    "gcloud": "Install the Google Cloud CLI, then run `gcloud auth login`.",
    "kubectl": "Run `gcloud components install kubectl`.",
    "sbatch": "Run this launcher on the cluster's login node.",
    "xpk": "Run `pip install xpk`.",
}


def attempt(
    command: Sequence[str],
    *,
    capture: bool = True,
    timeout: float | None = None,
    standard_input: str = "",
    variables: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Runs a program whose failure the caller will judge."""
    try:
        return subprocess.run(
            command,
            input=standard_input,
            capture_output=capture,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=timeout,
            env={**os.environ, **(variables or {})},
        )
    except FileNotFoundError:
        raise LaunchError(f"{command[0]} is not on PATH. {WHERE_TO_GET[command[0]]}", WRONG_INPUT) from None
    except subprocess.TimeoutExpired as expired:
        so_far = (expired.stdout or b"").decode(errors="replace")
        return subprocess.CompletedProcess(command, 124, so_far, f"no answer in {timeout} seconds")


def failure_of(result: subprocess.CompletedProcess[str]) -> LaunchError:
    name = " ".join(word for word in result.args[:5] if not word.startswith("-"))
    last_lines = (result.stderr or result.stdout or "Its messages are above.").strip().splitlines()[-20:]
    return LaunchError("\n".join([f"`{name}` exited {result.returncode}.", *last_lines]))


def run(command: Sequence[str], **options: Any) -> str:
    """Runs a program that must succeed, and returns what it printed."""
    result = attempt(command, **options)
    if result.returncode:
        raise failure_of(result)
    return result.stdout or ""


def parse_json(text: str, program: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise LaunchError(f"{program} answered with something other than JSON: {text[:200]!r}") from None


def show(*commands: Sequence[str]) -> None:
    for command in commands:
        print(shlex.join(command))


def owner_mark() -> str:
    """Marks what a launcher creates. It is made from the account, so that a colleague's run is not ours."""
    account = run(["gcloud", "config", "get", "account"], timeout=120).strip()
    if not account:
        raise LaunchError("gcloud has no active account. Run `gcloud auth login`.", WRONG_INPUT)
    return hashlib.sha256(account.encode()).hexdigest()[:16]
