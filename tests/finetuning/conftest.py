import functools
import tempfile
from pathlib import Path

import pytest

from structxl_jax.cli.main import main
from tests.finetuning.small import CONFIGS, OWN_FLAGS, flags, records, write_lines, write_pretrained


# Cached here and not in the fixtures, of which each module that imports one gets a copy.
@functools.cache
def _pretrained(base, backbone):
    return write_pretrained(Path(tempfile.mkdtemp(dir=base)), backbone)


@functools.cache
def _overfitted(base, kind, backbone):
    folder = Path(tempfile.mkdtemp(dir=base))
    data = write_lines(folder / "data.jsonl", records(kind))
    words = ["finetune", "--config", CONFIGS[kind], *flags(), "--data", data, "--dev", data]
    words += [*OWN_FLAGS.get(kind, []), "--init", _pretrained(base, backbone), "--workdir", folder / "run"]
    assert main(list(map(str, words))) == 0
    return folder / "run", data


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    return functools.partial(_pretrained, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def overfitted(tmp_path_factory):
    """A run and its data, which is its dev set too."""
    return functools.partial(_overfitted, tmp_path_factory.getbasetemp())
