import json
import shutil

import pytest

from tests.finetuning.small import flags, records, write_lines
from tests.interop.folders import command, refusal

NAME = "<script>document.title='run'<\\script> & $x^$ <img src=x>"
PIECE = "</span><script>document.title='piece'</script>"


@pytest.fixture
def runs(comparison, tmp_path):
    """The second has markup in its name and text, was resumed, skipped steps and was killed."""
    plain, marked = (
        shutil.copytree(next(comparison[1].glob(f"{variant}_*")), tmp_path / name)
        for variant, name in [("masked", "plain"), ("ours", NAME)]
    )
    description = json.loads((marked / "run.json").read_text())
    description["facts"]["example"]["pieces"][0] = PIECE
    (marked / "run.json").write_text(json.dumps(description))
    with (marked / "starts.jsonl").open("a") as starts, (marked / "metrics.jsonl").open("a") as metrics:
        starts.write('{"step": 5, "exact": false}\n')
        metrics.write('{"step": 77, "loss": null, "tokens": 9000, "skipped_steps": 13}\n{"step": 78, "lo')
    return plain, marked


def test_the_page_warns_and_users_text_stays_text(runs, tmp_path, capsys):
    _, result, printed = command(
        capsys, "report", *runs, "--show-example", "--out", tmp_path / "new" / "page.html"
    )
    page = (tmp_path / "new" / "page.html").read_text()
    assert result["runs"] == ["plain", NAME]
    assert f"warning: {NAME}: the run diverges" in printed
    assert "<script" not in page and "<img src=x" not in page and "http" not in page.replace("http-equiv", "")
    assert "&lt;script&gt;" in page
    assert "model.backbone" in page and "model.width" not in page


@pytest.mark.full
def test_a_folder_of_runs_shows_probes_and_a_tuned_run_its_scores(comparison, tmp_path, capsys):
    data = write_lines(tmp_path / "data.jsonl", records("classes"))
    words = ["finetune", "--config=classify", "--data", data, "--init", next(comparison[1].glob("masked_*"))]
    _, scores, _ = command(capsys, *words, *flags(train__steps=1), "--workdir", tmp_path / "tuned")
    _, result, _ = command(
        capsys, "report", comparison[1], tmp_path / "tuned", "--out", tmp_path / "page.html"
    )
    page = (tmp_path / "page.html").read_text()
    assert len(result["runs"]) == 3
    assert 'id="probes"' in page
    assert 'id="example"' not in (comparison[1] / "report.html").read_text()
    assert f"accuracy, %<b>{scores['accuracy']:.2f}</b>" in page


def test_wrong_input_overwrites_nothing(comparison, tmp_path, capsys):
    assert "is not a run directory" in refusal(capsys, "report", tmp_path, "--out", tmp_path / "page.html")
    assert "ends in .html" in refusal(capsys, "report", comparison[1], "--out", tmp_path / "run.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_in_a_browser(runs, tmp_path, capsys):
    playwright = pytest.importorskip("playwright.sync_api")
    command(capsys, "report", *runs, "--show-example", "--out", tmp_path / "page.html")
    example = json.loads((runs[1] / "run.json").read_text())["facts"]["example"]
    with playwright.sync_playwright() as driver:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic", "--no-proxy-server"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        # Without the page's own policy, so that the escaping alone is tested.
        page, fetched = browser.new_page(bypass_csp=True), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())
        assert page.title() == "2 runs: StructXL report"
        assert not page.locator("script").count()
        assert [url for url in fetched if not url.startswith("data:")] == [page.url]
        cells = page.locator("#runs tbody tr").last.locator("th, td").all_inner_texts()
        assert (cells[0], *cells[-2:]) == (NAME, "5 (without its memory)", "13")
        assert page.locator("#example .token").first.inner_text().startswith(PIECE)
        by_position = sorted(enumerate(example["targets"], 1), key=lambda pair: pair[1]["position"])
        assert page.locator("#example .target small").all_inner_texts() == [str(n) for n, _ in by_position]
        assert page.locator("#example .shuffled").count() == 3 * len(example["shuffled"]) > 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        by_tokens, by_flops = (page.get_by_alt_text(f"Token loss, nats, by {x}") for x in ("Tokens", "FLOPs"))
        assert by_tokens.is_visible() and not by_flops.is_visible()
        page.get_by_label("FLOPs").check()
        assert by_flops.is_visible() and not by_tokens.is_visible()
        browser.close()
