"""A report holds none of the corpus, and replaces no file of the user's."""

import json

import pytest

from tests.interop.folders import command, refusal
from tests.released.commands import working_copy
from tests.released.v7aadd73.commands import FIXTURES

REPORT = ["report", "structxl2", "--out", "page.html"]


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("structxl_jax.jobs.reports.page.draw_charts", lambda *_: [])  # they take seconds
    with working_copy(tmp_path, FIXTURES):
        yield


def test_the_page_shows_the_corpus_only_if_asked(tmp_path, capsys):
    file = tmp_path / "structxl2/run.json"
    description = json.loads(file.read_text())
    example = description["facts"]["example"]
    example["pieces"][1], example["targets"][0]["answer"] = "Rumpelstiltskin", "Sesame"
    file.write_text(json.dumps(description))
    for flags in ([], ["--show-example"]):
        assert command(capsys, *REPORT, *flags)[0] == 0
        page = (tmp_path / "page.html").read_text()
        assert ("Rumpelstiltskin" in page) == ("Sesame" in page) == bool(flags)


def test_only_our_own_unchanged_page_is_replaced_unasked(tmp_path, capsys):
    page = tmp_path / "page.html"
    page.write_text("<p>Mine")
    assert "--overwrite" in refusal(capsys, *REPORT)
    assert page.read_text() == "<p>Mine"
    assert command(capsys, *REPORT, "--overwrite")[0] == command(capsys, *REPORT)[0] == 0
    page.write_text(edited := page.read_text() + "<p>My notes")
    assert "--overwrite" in refusal(capsys, *REPORT)
    assert page.read_text() == edited
