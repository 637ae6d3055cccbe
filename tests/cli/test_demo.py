import collections
import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from structxl_jax.data.demo_corpus import demo_documents
from tests.processes import CHECKOUT


@pytest.mark.full
def test_the_corpus_is_about_two_megabytes_with_no_paragraph_twice():
    documents = list(demo_documents())
    paragraphs = collections.Counter(paragraph for text in documents for paragraph in text.split("\n\n"))
    assert max(paragraphs.values()) == 1
    assert 1.4e6 < sum(map(len, documents)) < 3e6
    assert len(documents) > 300


def installed(folder, source):
    """A function that runs `structxl` from an environment that has our dependencies but not the checkout."""
    venv.create(folder / "env")
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    own_library = sysconfig.get_path("purelib", "venv", vars={"base": str(folder / "env")})
    Path(own_library, "dependencies.pth").write_text("\n".join(libraries))
    python = folder / "env" / "bin" / "python"
    subprocess.run(
        [python, "-m", "pip", "install", "--quiet", "--no-deps", "--ignore-installed", source], check=True
    )
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1", "PYTHONPATH": ""}

    def run(*words):
        return subprocess.check_output(
            [python.with_name(words[0]), *words[1:]], cwd=folder, env=environment, text=True
        )

    assert run("python", "-c", "import structxl_jax; print(structxl_jax.__file__)").startswith(own_library)
    return lambda *words: json.loads(run("structxl", *words, "--json"))


@pytest.mark.full
@pytest.mark.optimized
def test_the_demo_learns_and_config_names_work_from_a_wheel_and_from_git(tmp_path_factory):
    folder, workdir = tmp_path_factory.mktemp("wheel"), str(tmp_path_factory.mktemp("demo"))
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, CHECKOUT], check=True
    )
    from_wheel = installed(folder, next(folder.glob("*.whl")))
    demo = ["demo", "--workdir", workdir, "--config.train.steps=300"]
    scores = from_wheel(*demo)
    assert scores["step"] == 300
    assert scores["token_loss"] < scores["unigram_loss"] - 0.3

    from_git = installed(tmp_path_factory.mktemp("git"), f"git+{CHECKOUT.as_uri()}")
    assert from_git(*demo) == scores
    for structxl in (from_wheel, from_git):
        assert (
            "onnx/model.onnx"
            in structxl("export", "--model", f"{workdir}/run", "--out", "out", "--onnx")["files"]
        )
        for name in ("bert:tiny", "structbert:small", "xlnet:base", "structxl:tiny"):
            assert structxl("inspect", "--config", name, "--data", f"{workdir}/store")["targets"]
