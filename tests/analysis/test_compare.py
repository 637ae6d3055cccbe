import csv
import json
import re
import statistics

import pytest

from structxl_jax.errors import Diverged
from structxl_jax.jobs import compare as module
from structxl_jax.jobs.compare import Comparison
from structxl_jax.jobs.reports.records import PROBE_SCORES
from structxl_jax.tasks.flops import flops_per_step
from tests.interop.folders import command, refusal


@pytest.mark.parametrize(
    ("name", "count"),
    [("recipes", 6), ("structxl2_ablations", 9), ("xlnet_ablations", 8), ("structbert_ablations", 4)],
)
@pytest.mark.parametrize("size", ["tiny", "large"])
def test_a_shipped_sets_variants_differ_and_get_equal_flops(name, count, size):
    variants = Comparison.load(f"{name}:{size}", {"data.length": "128"}).at_equal_flops(8000).values()
    assert len(set(variants)) == count
    flops = [config.train.steps * flops_per_step(config, 8000) for config in variants]
    assert flops == pytest.approx([flops[0]] * count, rel=1e-3)
    assert {config.data.length for config in variants} == {128}


def test_a_comparison_trains_and_probes_each_variant_once(comparison, capsys):
    words, folder = comparison
    _, result, printed = command(capsys, *words)
    assert "Trial" not in printed
    masked, ours = result["trials"]
    assert masked["step"] == 20 > ours["step"]
    assert "word_order_accuracy" in ours.keys() - masked.keys()
    assert [row["cloze_loss"] for row in result["variants"]] == [masked["cloze_loss"], ours["cloze_loss"]]
    header, *rows = csv.reader((folder / "results.csv").read_text("utf-8-sig").splitlines())
    assert header[:7] == [
        "variant",
        "steps",
        "rate",
        "seeds",
        "flops",
        "trigram_accuracy",
        "trigram_accuracy_spread",
    ]
    assert [row[header.index("word_order_accuracy")] for row in rows] == [
        "",
        str(ours["word_order_accuracy"]),
    ]
    for shown in (printed, (folder / "report.html").read_text().partition("<h2>Runs")[0]):
        probes = re.sub(r"<t[dh]>", " ", shown.partition("to compare by")[2])
        assert re.search(rf"ours +{ours['trigram_accuracy']:.2f} +\S+ +{ours['cloze_loss']:.2f}\b", probes)
        assert f"{ours['token_loss']:.2f} ({ours['unigram_loss']:.2f})" in shown
        assert f"{ours['cloze_loss_baseline']:.2f}" in shown.partition("(baseline)")[2]
    assert "masked's train.steps is 20 there" in refusal(capsys, *words, "--config.train.steps=30")


def test_each_variant_gets_its_best_rate_and_an_interrupted_comparison_goes_on(
    comparison, tmp_path, capsys, monkeypatch
):
    started = []

    def scripted(config, sources, workdir, observer):
        rate, is_masked = config.optimizer.learning_rate, config.objective.tokens == "masked"
        started.append((is_masked, rate, config.seed))
        if len(started) == 4:
            raise KeyboardInterrupt
        if rate == 3:
            raise Diverged
        return {"step": 1, "loss": rate if is_masked else 1 / rate} | dict.fromkeys(
            PROBE_SCORES, config.seed**2
        )

    monkeypatch.setattr(module, "train", scripted)
    for name, nothing in [("probe", {}), ("load_model", None), ("read_runs", []), ("render", "")]:
        monkeypatch.setattr(module, name, lambda *_, nothing=nothing: nothing)
    grid = ["--config.compare.learning_rates=3,1,2", "--config.compare.seeds=3"]
    words = [*comparison[0], *grid, "--workdir", tmp_path]
    assert command(capsys, *words)[0] == 130
    _, result, printed = command(capsys, *words)
    assert len(started) - 1 == len(set(started)) == 2 * (3 + 2) + 1  # and the untrained model
    assert [(row["rate"], row["seeds"]) for row in result["variants"]] == [(1, 3), (2, 3)]
    assert result["variants"][0]["cloze_loss_spread"] == statistics.stdev([0, 1, 4])
    assert "1.67 ± 2.08" in printed
    assert json.loads((tmp_path / "compare.json").read_text())["format_version"] == 1
    hopeless = ["--config.compare.learning_rates=3", "--workdir", tmp_path / "hopeless"]
    assert "every trial diverged" in command(capsys, *comparison[0], *hopeless)[2]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--config.compare.learning_rates=fast", "Give numbers with commas"),
        ("--config.compare.learning_rates=1,0", "Give numbers above 0"),
        ("--config.compare.seed=2", "Did you mean compare.seeds?"),
        ("--config.train.step=2", "Did you mean train.steps?"),
        ("--config.data.length=32", "structxl2 is trained on 32 positions"),
        ("--config=recipe:tiny", "Did you mean recipes?"),
        ("--config=configs/pretrain/bert.py", "`variants` must be a list"),
    ],
)
def test_wrong_input_is_refused_before_anything_is_written(counting, extra, message, tmp_path, capsys):
    words = ["compare", "--config=recipes:tiny", "--data", counting.path, "--workdir", tmp_path / "new"]
    assert message in refusal(capsys, *words, extra)
    assert not (tmp_path / "new").exists()
