import inspect
import re
import tomllib

import pytest

import structxl_jax
from structxl_jax.config.keys import key_types
from structxl_jax.config.schema import PretrainConfig, SweepConfig
from tests.manual.pages import PAGES
from tests.processes import CHECKOUT


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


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


def test_the_architecture_page_lists_the_layers_that_are_enforced_and_files_that_exist():
    page = (CHECKOUT / "docs/architecture.md").read_text(encoding="utf-8")
    table = page.partition("## Packages")[2].partition("##")[0]
    listed = [re.findall(r"\w+", cell) for cell in re.findall(r"(?m)^\| (`[^|]*) \|", table)]
    settings = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    enforced = re.findall(r"\w+", " ".join(settings["tool"]["importlinter"]["contracts"][0]["layers"]))
    package = CHECKOUT / "structxl_jax"
    assert [name for row in listed for name in row] == enforced
    assert {path.stem for path in package.glob("[a-z]*")} - {"configs"} == set(enforced)
    for file in re.findall(r"`(\w+/[\w/]+\.py)`", page):
        assert (package / file).exists() or (CHECKOUT / file).exists()


def test_the_python_page_lists_every_function_with_its_arguments():
    page = (CHECKOUT / "docs/python.md").read_text(encoding="utf-8").partition("## The encoder")[0]
    listed = re.findall(r"(?m)^\| `(\w+)\((.*?)\)` \|(.*)\|", page)
    assert {name for name, *_ in listed} == set(structxl_jax.__all__) - {"load", "InputError"}
    for name, positional, keywords in listed:
        parameters = list(inspect.signature(getattr(structxl_jax, name)).parameters)
        first, named = re.findall(r"\w+", positional), re.findall(r"`(\w+)`", keywords)
        assert parameters[: len(first)] == first
        assert "flags" in keywords or parameters[len(first) :] == named
