import importlib
import re
import shlex

from contract import parse

from tests.launch.commands import LAUNCH


def test_every_launcher_command_in_the_manual_parses():
    page = (LAUNCH.parent / "docs/pods.md").read_text(encoding="utf-8").replace("\\\n", "")
    examples = re.findall(r"(?m)^python launch/(\w+)\.py (.*)", page)
    assert {name for name, _ in examples} == {"local", "tpu", "gke", "slurm"}
    for name, line in examples:
        arguments = parse(importlib.import_module(name).build_parser(), shlex.split(line))
        assert arguments.command[:2] in ([], ["structxl", "pretrain"])
