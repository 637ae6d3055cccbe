"""Runs a page's commands. As a program, it prints their output on the public data, to put into the page:

python -m tests.manual.walk "$STRUCTXL_DATA" walked docs/pretraining.md docs/classifying.md
"""

import contextlib
import gzip
import io
import shlex
import subprocess
import sys
from pathlib import Path

from structxl_jax.cli.main import main
from tests.manual.example_files import write_from_public_data
from tests.manual.pages import commands_in, steps


def output_of(words):
    """Standard output and standard error together, as a terminal shows them."""
    if words[0] in ("cat", "head"):
        return subprocess.check_output(words, text=True)
    if words[0] != "structxl":
        return ""
    if "-" in words:  # the other end of the manual's one pipe
        piped = gzip.decompress(Path("crawl.jsonl.gz").read_bytes())
        command = [sys.executable, "-m", "structxl_jax", *words[1:]]
        return subprocess.check_output(command, input=piped, stderr=subprocess.STDOUT).decode()
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(output):
        exit_code = main(words[1:])
    assert exit_code == 0, f"{shlex.join(words)}\n{output.getvalue()}"
    return output.getvalue()


if __name__ == "__main__":
    data, folder, *pages = (Path(word).resolve() for word in sys.argv[1:])
    folder.mkdir(exist_ok=True)
    with contextlib.chdir(folder):
        if not any(folder.iterdir()):
            write_from_public_data(data)
        for page in pages:
            for words in (words for script, _ in steps(page) for words in commands_in(script)):
                print(f"\n$ {shlex.join(words)}\n{output_of(words)}", end="", flush=True)
