"""The README and the docs, and the commands that they give."""

import functools
import re
import shutil
import subprocess
import tempfile

from tests.processes import CHECKOUT

README = CHECKOUT / "README.md"
PAGES = [README, CHECKOUT / "CHANGELOG.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
OUR_PROGRAMS = ("structxl", "make", "pip", "pytest", "python")
OTHERS_PROGRAMS = ("gcloud", "xpk", "scancel", "tensorboard")  # parsed by their own help, where installed
PROGRAMS = "|".join(OUR_PROGRAMS + OTHERS_PROGRAMS)

# With no PATH, bash finds no program and hands each command's words to the handler. Restricted, it
# refuses one that is named by its path. So none is run.
_RECORDER = r"""
set -eu -o pipefail
exec 3>&1 > /dev/null
PATH=/nowhere STRUCTXL_DATA=data
command_not_found_handle() { local IFS=$'\x1f'; printf '%s\0' "$*" >&3; }
source() { command_not_found_handle source "$@"; }
function .venv-full/bin/python { python "$@"; }
set -r
"""


def blocks(page, language):
    found = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"))
    return [text for fence, text in found if fence == language]


def steps(page):
    """Each `sh` block, with the output that the page shows straight after it."""
    return re.findall(r"(?ms)^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", page.read_text(encoding="utf-8"))


def commands_in(script):
    """Each command's words, as bash would run them: loops unrolled, pipes split and variables filled in."""
    with tempfile.TemporaryDirectory() as empty:
        recorded = subprocess.check_output(
            [shutil.which("bash"), "-c", _RECORDER + script], cwd=empty, env={}, text=True
        )
    return [command.split("\x1f") for command in recorded.split("\0")[:-1]]


@functools.cache
def commands(program=None):
    """Those of every `sh` block, and those inside sentences."""
    if program:
        return [words for words in commands() if words[0] == program]
    found = []
    for page in PAGES:
        inline = re.findall(rf"`((?:{PROGRAMS}) [^`]+)`", page.read_text(encoding="utf-8"))
        found += commands_in("\n".join([*blocks(page, "sh"), *inline]))
    return sorted(map(list, set(map(tuple, found))))
