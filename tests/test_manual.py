import re
import shlex
from pathlib import Path

import pytest

from structxl_jax.analysis.comparison import Comparison
from structxl_jax.cli.main import _parse
from structxl_jax.config import PretrainConfig, key_types
from structxl_jax.config_files import load_pretrain_config
from structxl_jax.experiment.sweep import Sweep
from structxl_jax.experiment.task_settings import TaskSettings
from structxl_jax.finetune_config import SweepConfig

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_command_in_the_manual_parses_with_its_config():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", "")
    commands = re.findall(r"(?m)^ *structxl (.*)", text)
    assert len(commands) > 15
    for command in commands:
        arguments = _parse(shlex.split(command, comments=True))
        if arguments.command in ("pretrain", "inspect", "plan") and "$" not in arguments.config:
            load_pretrain_config(arguments.config, arguments.overrides)
        elif arguments.command == "finetune":
            TaskSettings.load(arguments.config, arguments.overrides)
        elif arguments.command == "sweep":
            Sweep.load(arguments.config, arguments.overrides)
        elif arguments.command == "compare":
            Comparison.load(arguments.config, arguments.overrides)


def test_the_finetuning_page_lists_the_keys_that_pretraining_lacks():
    keys = (CHECKOUT / "docs/finetuning.md").read_text(encoding="utf-8").partition("## Keys")[2]
    listed = {
        key for cell in re.findall(r"(?m)^\| (`[^|]*) \|", keys) for key in re.findall(r"`([\w.]+)`", cell)
    }
    assert (
        key_types(SweepConfig).keys() - key_types(PretrainConfig).keys()
        <= listed
        <= key_types(SweepConfig).keys()
    )
