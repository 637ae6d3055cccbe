import functools
import os
import shutil

import pytest
from filelock import FileLock

from structxl_jax.cli.main import main
from tests.finetuning.small import CONFIGS, TASK_FLAGS, flags, records, write_lines, write_pretrained


def _shared(tmp_path_factory, name, write):
    """A folder that the first xdist worker to need it writes. Tests must not change it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with FileLock(f"{folder}.lock"):
        if not (done := folder.with_name(f"{name}.done")).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            write(folder)
            done.touch()
    return folder


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    def pretrained(backbone):
        write = functools.partial(write_pretrained, backbone=backbone)
        return _shared(tmp_path_factory, f"pretrained-{backbone}", write)

    return pretrained


@pytest.fixture(scope="session")
def overfitted(tmp_path_factory, pretrained):
    """A run and its data, which is its dev set too."""

    def overfitted(task, backbone):
        def train(folder):
            data = write_lines(folder / "data.jsonl", records(task))
            words = ["finetune", "--config", CONFIGS[task], *flags(), "--data", data, "--dev", data]
            words += [*TASK_FLAGS.get(task, []), "--init", pretrained(backbone), "--workdir", folder / "run"]
            assert main(list(map(str, words))) == 0

        folder = _shared(tmp_path_factory, f"overfitted-{task}-{backbone}", train)
        return folder / "run", folder / "data.jsonl"

    return overfitted
