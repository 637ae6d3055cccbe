"""An export that is killed can be run again, and no export takes a file of the user's."""

import fcntl
import signal
import subprocess
import sys

import pytest

from structxl_jax.errors import InputError
from structxl_jax.interop.export import export
from structxl_jax.interop.load import load_model
from tests.interop.embedders import write_embedder
from tests.interop.folders import refusal

# For each moment, a child exports to a folder of that name and is killed after so many renames.
_KILLED = """
import os, signal, sys
from structxl_jax.interop.export import export
from structxl_jax.interop.load import load_model

model = load_model(sys.argv[1])
for out in sys.argv[2:]:
    if not (child := os.fork()):
        left = int(out.rpartition("-")[2])

        def rename(*paths, real=os.rename):
            global left
            if left:
                real(*paths)
            if (left := left - 1) <= 0:
                os.kill(os.getpid(), signal.SIGKILL)

        os.rename = rename
        export(model, out)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
ENTRIES = 10  # of the embedder's export
MOMENTS = ["new-0", "new-1", "made_later-0", "empty-0", "empty-3", f"empty-{ENTRIES}"]
TOUCHED = [f"edited-{ENTRIES}", f"added-{ENTRIES}", f"added_inside-{ENTRIES}"]


def contents(folder):
    return {
        str(entry.relative_to(folder)): entry.is_file() and entry.read_bytes() for entry in folder.rglob("*")
    }


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load_model(write_embedder(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="module")
def killed(model, tmp_path_factory):
    outs = {name: tmp_path_factory.mktemp("killed") / name for name in MOMENTS + TOUCHED}
    for name, out in outs.items():
        if not name.startswith(("new", "made_later")):
            out.mkdir()
    words = [sys.executable, "-c", _KILLED, model.name, *outs.values()]
    codes = subprocess.run(words, capture_output=True, text=True, check=True).stdout.split()
    assert codes == [str(-signal.SIGKILL)] * len(outs)
    return outs


@pytest.mark.parametrize("moment", MOMENTS)
def test_after_a_kill_the_same_export_succeeds_and_clears_the_leftovers(model, killed, tmp_path, moment):
    out = killed[moment]
    assert list(out.parent.rglob("*.partial"))
    if moment.startswith("made_later"):
        out.mkdir()
    export(model, out)
    export(model, tmp_path / out.name)
    assert contents(out.parent) == contents(tmp_path)
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize(
    ("case", "file"), list(zip(TOUCHED, ["README.md", "notes.txt", "1_Pooling/notes.txt"], strict=True))
)
def test_what_the_user_wrote_among_the_leftovers_stays(model, killed, case, file):
    (killed[case] / file).write_text("mine")
    with pytest.raises(InputError, match=f"it holds {file.partition('/')[0]}"):
        export(model, killed[case])
    assert (killed[case] / file).read_text() == "mine"


def test_an_export_that_is_still_running_is_left_alone(model, tmp_path):
    (theirs := tmp_path / ".out.export.partial" / "model").mkdir(parents=True)
    with theirs.with_name("lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(InputError, match="another export is writing"):
            export(model, tmp_path / "out")
    assert theirs.exists()


@pytest.mark.parametrize(
    "name", ["tuned.onnx", "Tuned.ONNX", "model.safetensors", "m.pt", "m.tar.gz", "m.zip"]
)
def test_a_files_name_is_refused(model, tmp_path, capsys, name):
    assert "names a file" in refusal(capsys, "export", "--model", model.name, "--out", tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["bert-v1.5", "bert.en", "tuned.final", "tuned.onnx/"])
def test_a_folders_name_may_hold_a_dot(model, tmp_path, name):
    export(model, f"{tmp_path}/{name}")
    assert (tmp_path / name / "config.json").exists()
