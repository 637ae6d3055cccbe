"""What fine-tuning adds to the loop: the best checkpoint, layer-wise decay and sweeps."""

import os
import signal
import statistics

import jax
import numpy as np
import pytest

from structxl_jax.config.keys import flatten
from structxl_jax.config.schema import (
    ModelConfig,
    OptimizerConfig,
    TaskConfig,
)
from structxl_jax.data.labelled.examples import Head
from structxl_jax.inference.predictor import Predictor
from structxl_jax.interop.load import load_model
from structxl_jax.jobs import sweep
from structxl_jax.tasks.base import LayerDecay
from structxl_jax.tasks.classes import Classes
from structxl_jax.training.optimizer import update_direction
from tests.finetuning.small import flags, read_lines, records, write_lines
from tests.interop.folders import assert_same_bits, command, refusal


@pytest.fixture
def start(pretrained, tmp_path):
    data = write_lines(tmp_path / "data.jsonl", records("classes"))
    given = ["--config", "classify", "--data", data, "--dev", data, "--init", pretrained("absolute")]
    return [*given, "--config.task.new_head=random"]  # a fitted one knows these examples at step 0


def test_the_best_checkpoint_is_the_runs_model_through_a_stop_and_pruning(
    start, tmp_path, capsys, monkeypatch
):
    accuracies, evaluate = iter([99, 10, 70, 30, 20, 40, 50] * 2), Predictor.evaluate

    def scripted(predictor, variants, fitting):
        accuracy = next(accuracies)
        if accuracy == 30 and not (tmp_path / "whole").exists():
            os.kill(os.getpid(), signal.SIGTERM)
        scored = evaluate(predictor, variants, fitting)
        return scored._replace(scores=scored.scores | {"accuracy": accuracy})

    settings = flags(train__steps=24, train__eval_every=4, train__checkpoint_every=10, model__dropout=0.1)
    finetune = ["finetune", *start, *settings, "--config.task.best_by=accuracy", "--workdir"]
    with monkeypatch.context() as patch:
        patch.setattr(Predictor, "evaluate", scripted)
        assert command(capsys, *finetune, tmp_path / "stopped")[0] == 42
        _, resumed, _ = command(capsys, *finetune, tmp_path / "stopped")
        _, whole, _ = command(capsys, *finetune, tmp_path / "whole")
    assert (resumed["step"], resumed["accuracy"], resumed["steps"]) == (8, 70, 24)
    assert resumed == whole == command(capsys, *finetune, tmp_path / "whole")[1]
    assert load_model(tmp_path / "stopped").history.step == 8
    last = [flatten(load_model(tmp_path / run / "checkpoints/24").params) for run in ("stopped", "whole")]
    assert_same_bits(*last)
    assert sorted(int(path.name) for path in (tmp_path / "whole/checkpoints").iterdir()) == [8, 10, 20, 24]
    every = ["evaluate", *start[:4], "--model", tmp_path / "whole", "--every-checkpoint"]
    assert [scores["step"] for scores in command(capsys, *every)[1]["checkpoints"]] == [8, 10, 20, 24]
    assert "train.epochs is 3.0 there" in refusal(
        capsys, *finetune, tmp_path / "whole", "--config.train.epochs=1"
    )


@pytest.mark.full
def test_devices_and_accumulation_do_not_change_a_run(start, tmp_path, capsys):
    losses = []
    for name, execution in [("one", {}), ("many", {"execution__devices": 2, "execution__accumulation": 2})]:
        settings = flags(train__steps=0, train__epochs=2, train__log_every=1, model__dropout=0.1, **execution)
        command(capsys, "finetune", *start, *settings, "--workdir", tmp_path / name)
        losses.append([line["loss"] for line in read_lines(tmp_path / name / "metrics.jsonl")])
    assert len(losses[0]) == 1 + 2 * 2  # 13 examples make two batches of 8
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.mark.parametrize("backbone", ["absolute", "relative"])
def test_equal_gradients_give_updates_that_fall_by_the_decay_with_each_layer(backbone):
    task = Classes(
        TaskConfig(), Head("classification", ("a", "b")), model=ModelConfig(backbone, 3, 8, 2), vocab_size=10
    )
    ones = jax.tree.map(
        lambda leaf: np.ones(leaf.shape, np.float32), jax.eval_shape(task.init_params, jax.random.key(0))
    )
    direction = update_direction(OptimizerConfig(weight_decay=0, clip_norm=0), LayerDecay(0.5, 3))
    updates, _ = jax.jit(lambda ones: direction.update(ones, direction.init(ones), ones))(ones)
    for name, update in flatten(updates).items():
        in_layers = name.startswith("encoder.layers")
        expected = [0.25, 0.5, 1] if in_layers else 0.125 if name.startswith("encoder") else 1
        np.testing.assert_allclose(
            update.T, np.broadcast_to(expected, update.T.shape), rtol=1e-4, err_msg=name
        )


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_frozen_embeddings_have_no_optimizer_state_and_no_update(name):
    task = Classes(
        TaskConfig(),
        Head("classification", ("a", "b")),
        model=ModelConfig("absolute", 2, 8, 2),
        vocab_size=11,
    )
    shapes = jax.eval_shape(task.init_params, jax.random.key(0))

    def vocabulary_tables(frozen):
        direction = update_direction(OptimizerConfig(name=name), LayerDecay(1, 2, frozen))
        after = jax.eval_shape(lambda tree: direction.update(tree, direction.init(tree), tree), shapes)
        return sum(11 in leaf.shape for leaf in jax.tree.leaves(after))

    assert (vocabulary_tables(0), vocabulary_tables(1)) == (3, 0)  # the update and Adam's two moments


def test_a_sweep_picks_the_best_settings_takes_medians_and_resumes(start, tmp_path, capsys, monkeypatch):
    grid = ["--config.sweep.learning_rates=1e-9,5e-3", "--config.sweep.epochs=20", "--config.sweep.seeds=3"]
    fixed = [flag for flag in flags(train__steps=0) if "learning_rate" not in flag]
    words, started, finetune = (
        ["sweep", *start, *grid, *fixed, "--workdir", tmp_path / "sweep"],
        [],
        sweep.train,
    )

    def interrupted_once(source, *others):
        started.append((source.overrides["optimizer.learning_rate"], source.overrides["seed"]))
        if len(started) == 3:
            raise KeyboardInterrupt
        return finetune(source, *others)

    monkeypatch.setattr(sweep, "train", interrupted_once)
    assert command(capsys, *words)[0] == 130
    _, result, printed = command(capsys, *words)
    assert started == [(1e-9, 0), (5e-3, 0), (5e-3, 1), (5e-3, 1), (5e-3, 2)]
    accuracies = [trial["accuracy"] for trial in result["trials"]]
    assert accuracies[0] < accuracies[1]
    assert result["accuracy"] == statistics.median(accuracies[1:])
    assert result["settings"]["optimizer.learning_rate"] == 5e-3
    assert "Median accuracy" in printed
    assert len((tmp_path / "sweep/results.csv").read_text().splitlines()) == 1 + 4
    assert not (tmp_path / "sweep" / result["trials"][0]["run"] / "checkpoints").exists()
    assert load_model(result["model"]).history.heldout["accuracy"] == max(accuracies)
    assert "data.length is 24 there" in refusal(capsys, *words, "--config.data.length=32")
    assert "the grid is" in refusal(capsys, *words, "--config.sweep.learning_rates=1e-9")


def test_a_sweep_goes_on_after_a_trial_that_diverges(start, tmp_path, capsys):
    grid = ["--config.sweep.learning_rates=1e30,1e-3", "--config.sweep.seeds=1"]
    fixed = [f for f in flags(train__steps=6, train__max_skipped_streak=2) if "learning_rate" not in f]
    _, result, _ = command(capsys, "sweep", *start, *grid, *fixed, "--workdir", tmp_path / "sweep")
    assert [trial["accuracy"] is None for trial in result["trials"]] == [True, False]
    assert result["settings"]["optimizer.learning_rate"] == 1e-3


def test_the_default_sweep_is_structberts_grid():
    grid = sweep.Grid.load("glue:rte", {})
    assert (len(grid.points), len(grid.seeds)) == (3 * 3 * 2 * 2, 5)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--config.model.layers=3", "the architecture comes from the checkpoint"),
        ("--config.data.length=65", "exceeds the model's 64 positions"),
        ("--config.data.long_text=memory", "needs the relative backbone"),
        ("--config.train.epoch=1", "Did you mean train.epochs?"),
        ("--config=glue:mrcp", "Choose from: glue:cola"),
        ("--dev=missing.csv", "missing.csv: no such file"),
    ],
)
def test_wrong_input_is_one_message_and_leaves_no_run(start, tmp_path, capsys, extra, message):
    assert message in refusal(capsys, "finetune", *start, "--workdir", tmp_path / "run", extra)
    assert not (tmp_path / "run").exists()
