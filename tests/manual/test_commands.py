"""Every command of the manual goes to the parser of its program. The launchers' are in tests/launch."""

import argparse
import re
import runpy
import subprocess
import sys
import tomllib

import pytest

from structxl_jax.cli.main import COMMANDS, _parse, split_overrides
from structxl_jax.config.keys import build
from structxl_jax.config.resolve import resolve, resolve_part
from structxl_jax.config.schema import AdaptConfig, FinetuneConfig, TaskSetup
from structxl_jax.config_files import load_pretrain_config, read_config
from structxl_jax.jobs.adapt import is_adapting
from structxl_jax.jobs.checks.request import ACCELERATOR_CONFIG
from structxl_jax.jobs.compare import Comparison
from structxl_jax.jobs.evaluate import evaluation_of
from structxl_jax.jobs.sweep import Grid
from structxl_jax.training.devices.gpus import Cluster
from structxl_jax.training.devices.slices import Slice
from tests.manual.pages import OTHERS_PROGRAMS, OUR_PROGRAMS, PAGES, PROGRAMS, blocks, commands
from tests.processes import CHECKOUT

LAUNCHED = [words[words.index("--") + 1 :] for words in commands("python") if "--" in words]
BENCHMARKS = [words[1:] for words in commands("python") if not words[1].startswith("launch/")]


def test_no_command_is_out_of_the_tests_sight():
    unparsed = {"source", "zcat", "cat", "hf", "text-embeddings-router"}
    assert {words[0] for words in commands()} == {*OUR_PROGRAMS, *OTHERS_PROGRAMS, *unparsed}
    assert {words[1] for words in commands("structxl")} >= COMMANDS.keys()
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        assert set(re.findall(r"(?m)^.*```.*", text)) <= {"```", "```sh", "```python", "```text"}, page
        for block in blocks(page, "sh"):
            text = text.replace(block, "")
        assert not re.search(rf"(?m)^[ $]*({PROGRAMS}) ", text), page


def finetuning_config(*config):
    source = read_config(FinetuneConfig, "finetune", *config)
    if is_adapting(source):
        return resolve(read_config(AdaptConfig, "finetune", *config))
    return resolve_part(source, None, TaskSetup)


@pytest.mark.parametrize("words", [*commands("structxl"), *LAUNCHED], ids=" ".join)
def test_a_structxl_command_parses_with_its_config(words):
    if len(words) == 2 or words[-1] == "--help":  # only mentioned
        assert words[1] in (*COMMANDS, "COMMAND", "--help")
        return
    arguments = _parse(words[1:])
    loaders = dict.fromkeys(["pretrain", "inspect", "plan"], load_pretrain_config)
    loaders |= {"sweep": Grid.load, "compare": Comparison.load}
    loaders["finetune"] = finetuning_config
    loaders["check"] = lambda name, keys: load_pretrain_config(name or ACCELERATOR_CONFIG, keys)
    if arguments.command in loaders:
        loaders[arguments.command](arguments.config, arguments.overrides)
    elif getattr(arguments, "config", None):
        kind = evaluation_of(arguments.config).config
        build(kind, read_config(kind, "eval", arguments.config, arguments.overrides).values)
    if arguments.command == "plan":
        assert Cluster.named(arguments.topology) or Slice.named(arguments.topology)


@pytest.mark.parametrize("words", BENCHMARKS, ids=" ".join)
def test_a_benchmarks_command_parses(words, monkeypatch):
    class Parsed(Exception):
        pass

    def parse_and_stop(parser, *arguments, parse=argparse.ArgumentParser.parse_args):
        raise Parsed(parse(parser, *arguments))

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    monkeypatch.setattr(sys, "argv", words)
    monkeypatch.syspath_prepend(CHECKOUT / "benchmarks")
    with pytest.raises(Parsed):
        runpy.run_path(str(CHECKOUT / words[0]), run_name="__main__")
    load_pretrain_config("xlnet", split_overrides(words)[1])


@pytest.mark.parametrize("words", commands("make"), ids=" ".join)
def test_make_knows_the_target(words):
    assert ".venv" in subprocess.check_output([*words, "--dry-run"], cwd=CHECKOUT, text=True)


@pytest.mark.parametrize("words", commands("pip"), ids=" ".join)
def test_pip_takes_the_flags_and_the_files_and_extras_exist(words):
    subprocess.run([sys.executable, "-m", *words, "--help"], check=True, stdout=subprocess.DEVNULL)
    extras = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for word in words[2:]:
        path, _, extra = word.removesuffix("]").partition("[")
        assert word.startswith("-") or (CHECKOUT / path).exists()
        assert not extra or extra in extras


@pytest.mark.full
@pytest.mark.parametrize("words", commands("pytest"), ids=" ".join)
def test_pytest_finds_the_tests(words):
    subprocess.run([sys.executable, "-m", *words, "--collect-only", "--quiet"], cwd=CHECKOUT, check=True)


def test_python_blocks_compile_and_config_files_load(tmp_path):
    sources = [source for page in PAGES for source in blocks(page, "python")]
    configs = [source for source in sources if "get_config" in compile(source, "block", "exec").co_names]
    assert len(configs) == 2
    for source in configs:
        (tmp_path / "mine.py").write_text(source)
        (Comparison.load if "variants" in source else load_pretrain_config)(str(tmp_path / "mine.py"), {})
