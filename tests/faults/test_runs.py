"""A run is scored on what it has not seen, and is the model that its command asks for."""

import shutil

import numpy as np
import pytest
import safetensors.numpy

import structxl_jax
from structxl_jax.errors import InputError, StoppedBySignal
from structxl_jax.interop.load import load_model
from structxl_jax.jobs import initial_model
from structxl_jax.training.runs.health import divergence
from structxl_jax.training.step import Requests
from tests.finetuning.small import CONFIGS, QUICK, read_lines, records, words, write_lines, write_pretrained
from tests.interop.folders import command, refusal
from tests.released import commands

KEYS = QUICK | {"data.keep_seen": False, "train.steps": 2}


def rows(count, seed=0):
    random = np.random.default_rng(seed)
    return [{"text": words(random, 12), "label": "ab"[n % 2]} for n in range(count)]


def finetune(data, init, workdir, config="classify", dev=None, **keys):
    keys = KEYS | {key.replace("__", "."): value for key, value in keys.items()}
    return structxl_jax.finetune(config, data, init, workdir, dev=dev, overrides=keys)


def held_out(run):
    return {line["text"] for line in read_lines(run / "dev_predictions.jsonl")}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_pretrained(tmp_path_factory.mktemp("base"), "absolute")


@pytest.fixture(scope="module")
def tuned(base, tmp_path_factory):
    """A run that has learnt 36 of 40 rows by heart, and its result."""
    folder = tmp_path_factory.mktemp("tuned")
    write_lines(folder / "train.jsonl", rows(40))
    write_lines(folder / "test.jsonl", rows(12, seed=1) + rows(3))
    return folder / "run", finetune(folder, base, folder / "run", train__steps=150, data__dev_share=0.1)


@pytest.mark.parametrize("is_exported", [False, True])
def test_a_changed_training_file_is_scored_on_its_unseen_rows_alone(tuned, is_exported, tmp_path):
    (model, _), new = tuned, rows(1, seed=2)
    unseen = [record for record in rows(40) if record["text"] in held_out(model)] + new
    if is_exported:
        structxl_jax.export(model, model := tmp_path / "export")
        assert not any(unseen[0]["text"].encode() in file.read_bytes() for file in model.iterdir())
    lines = ["label,text", *(f"{record['label']},{record['text']} " for record in (rows(40) + new)[::-1])]
    (file := tmp_path / "renamed.csv").write_text("\n".join(lines))
    said = structxl_jax.load(model).predict(unseen)
    right = np.mean([record["prediction"] == row["label"] for record, row in zip(said, unseen, strict=True)])
    for keys in ({}, {"data.split": "dev"}):
        scores = structxl_jax.evaluate("classify", file, model, overrides=keys)
        assert (scores["examples"], scores["left_out_examples"]) == (5, 36)
        assert scores["accuracy"] == pytest.approx(100 * right)


def test_trained_rows_alone_are_refused_unless_asked_for(tuned):
    run, _ = tuned
    trained = [record for record in rows(40) if record["text"] not in held_out(run)]
    with pytest.raises(InputError, match=r"trained on every example.*data.keep_seen=true"):
        structxl_jax.evaluate("classify", [record | {"label": "a"} for record in trained], run)
    scores = structxl_jax.evaluate("classify", trained, run, overrides={"data.keep_seen": True})
    assert (scores["examples"], scores["seen_examples"]) == (36, 36)


def test_the_test_set_is_scored_once_and_the_dev_score_says_what_it_picked(tuned, base, capsys, monkeypatch):
    run, result = tuned
    said = structxl_jax.load(run).predict(test := rows(12, seed=1))
    right = np.mean([record["prediction"] == row["label"] for record, row in zip(said, test, strict=True)])
    assert (result["test_examples"], result["test_left_out_examples"]) == (12, 3)
    assert result["test_accuracy"] == load_model(run).history.test["accuracy"] == pytest.approx(100 * right)
    monkeypatch.setattr("structxl_jax.jobs.evaluations.test_set.Predictor", None)
    flags = [
        f"--config.{key}={value}"
        for key, value in (KEYS | {"train.steps": 150, "data.dev_share": 0.1}).items()
    ]
    given = ["--config", "classify", "--data", run.parent, "--init", base, "--workdir", run]
    _, again, printed = command(capsys, "finetune", *given, *flags)
    assert again == result
    assert printed.index("too small to choose among epochs") < printed.index("On the test set")


@pytest.mark.parametrize("label", [{}, {"label": -1}, {"label": "a"}])
def test_a_test_set_with_no_real_labels_is_not_scored(base, label, tmp_path):
    write_lines(tmp_path / "train.jsonl", rows(20))
    write_lines(tmp_path / "test.jsonl", [{"text": record["text"]} | label for record in rows(5, seed=1)])
    result = finetune(tmp_path, base, tmp_path / "run", train__steps=0, train__epochs=0)
    assert not any("test" in key for key in result)


@pytest.mark.parametrize("task", ["span", "rank", "tags", "pairs", "scored"])
def test_every_task_leaves_its_trained_rows_out(task, base, tmp_path):
    result = finetune(
        data := records(task), base, tmp_path / "run", CONFIGS[task], train__steps=0, train__epochs=0
    )
    scores = structxl_jax.evaluate(CONFIGS[task], data[::-1], tmp_path / "run")
    assert scores["left_out_examples"] == result["train_examples"] < len(data)


def test_a_sweep_scores_its_best_model_on_the_test_set(tuned, base, tmp_path, capsys):
    flags = [f"--config.{key}={value}" for key, value in KEYS.items()]
    flags += ["--config.sweep.seeds=1", "--config=classify"]
    data = tuned[0].parent
    _, result, _ = command(capsys, "sweep", *flags, "--data", data, "--init", base, "--workdir", tmp_path)
    scores = structxl_jax.evaluate("classify", rows(12, seed=1), result["model"])
    assert (result["test_examples"], result["test_accuracy"]) == (12, scores["accuracy"])


def test_a_chain_of_runs_knows_the_rows_of_all(tuned, tmp_path):
    first, _ = tuned
    data = rows(30) + rows(10, seed=3)
    trained_first = {record["text"] for record in rows(40)} - held_out(first)
    result = finetune(data, first, second := tmp_path / "run", data__dev_share=0.25)
    assert not held_out(second) & trained_first
    assert finetune(data, first, second, data__dev_share=0.25) == result
    unseen = {record["text"] for record in rows(40)[30:]} - trained_first | held_out(second)
    scores = structxl_jax.evaluate("classify", rows(40) + rows(10, seed=3), second)
    assert scores["examples"] == len(unseen)


def test_step_0_wins_where_training_ruins_a_capable_model(tuned, tmp_path, caplog):
    run, _ = tuned
    dev = rows(20, seed=4)
    for row, said in zip(dev, structxl_jax.load(run).predict(dev), strict=True):
        row["label"] = said["prediction"]
    flipped = [record | {"label": "ba"[record["label"] == "b"]} for record in rows(40)]
    result = finetune(flipped, run, tmp_path / "run", dev=dev, train__steps=40, train__eval_every=20)
    assert (result["step"], result["accuracy"]) == (0, 100)
    assert "the run's model is step 0" in caplog.text
    structxl_jax.export(tmp_path / "run", tmp_path / "out")
    assert "These are the initial model's weights" in (tmp_path / "out/README.md").read_text()
    assert structxl_jax.evaluate("classify", dev, tmp_path / "run")["accuracy"] == 100


@pytest.fixture
def stop_early(monkeypatch):
    """Ends a run as a signal does, after its first steps."""

    def run(*arguments, **keys):
        with monkeypatch.context() as patch, pytest.raises(StoppedBySignal):
            patch.setattr("structxl_jax.training.loop._Loop._requests", lambda _: Requests(stop=True))
            finetune(*arguments, task__new_head="random", data__dev_share=0.1, **keys)

    return run


def change_weights(folder):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    changed = {name: tensor * np.float32(1.01) for name, tensor in tensors.items()}
    safetensors.numpy.save_file(changed, folder / "model.safetensors", metadata={"format": "pt"})


def test_other_weights_under_the_same_name_are_refused_and_none_are_needed(
    base, stop_early, tmp_path, monkeypatch
):
    init, run = shutil.copytree(base, tmp_path / "init"), tmp_path / "run"
    stop_early(rows(20), init, run, train__steps=9)
    with monkeypatch.context() as patch:
        patch.setattr(initial_model, "load_model", None)  # untouched files are not read
        stop_early(rows(20), init, run, train__steps=9)
    for is_finished in (False, True):
        change_weights(init)
        with pytest.raises(InputError, match="when that had other weights"):
            finetune(rows(20), init, run, train__steps=9)
        shutil.rmtree(init) if is_finished else shutil.copytree(base, init, dirs_exist_ok=True)
        assert finetune(rows(20), init, run, train__steps=9)["step"] == 9


def test_an_unfinished_run_says_which_step_of_how_many(tuned, base, stop_early, tmp_path, capsys):
    stop_early(rows(20), base, tmp_path / "run", train__steps=9)
    predict = ["predict", "--data", write_lines(tmp_path / "new.jsonl", rows(2)), "--model"]
    printed = command(capsys, *predict, tmp_path / "run", "--out", tmp_path / "a.csv")[2]
    assert printed.count("is unfinished: this is step 2 of 9") == 1
    assert "is unfinished" not in command(capsys, *predict, tuned[0], "--out", tmp_path / "b.csv")[2]


@pytest.fixture
def released(tmp_path):
    """What an earlier release stored, which has no hashes and no stamps."""
    with commands.working_copy(tmp_path):
        yield tmp_path


@pytest.mark.parametrize("name", ["continued", "tuning", "sweep"])
def test_every_command_refuses_an_init_whose_weights_changed(name, released, capsys):
    change_weights(released / "structbert-export")
    message = refusal(capsys, *commands.TRAINING[name].split(), "--workdir", name)
    assert "holds another run" in message or "--init is" in message


def test_a_run_without_hashes_knows_its_own_file_and_refuses_a_changed_one(released):
    scores, trained = structxl_jax.evaluate("classify", "reviews.csv", "tuned"), load_model("tuned").history
    assert (scores["examples"], scores["accuracy"]) == (trained.dev["examples"], trained.dev["accuracy"])
    lines = (released / "reviews.csv").read_text().splitlines()
    (released / "reviews.csv").write_text("\n".join([*lines, lines[-1]]))
    with pytest.raises(InputError, match="cannot tell which are new"):
        structxl_jax.evaluate("classify", "reviews.csv", "tuned")


def test_a_run_that_began_with_one_shard_resumes_with_it(released):
    (released / "data").mkdir()
    shutil.move("reviews.csv", "data/train.csv")
    description = released / "tuned/run.json"
    description.write_text(description.read_text().replace("reviews.csv", "data/train.csv"))
    shutil.copy("data/train.csv", "data/train_part2.csv")
    result = structxl_jax.finetune("classify", "data", "structxl-export", "tuned")
    assert not commands.differences(commands.expected()["results"]["finished"], result)


def test_a_pretraining_step_that_blew_up_is_used_only_by_name(released, capsys):
    keys = commands.keys("optimizer.learning_rate=30", "train.steps=6", "execution.devices=1")
    trained = command(capsys, *f"{commands.TRAINING['structbert']} {keys} --workdir ruined".split())
    assert "the run diverges" in trained[2]
    assert all(line["loss"] is not None for line in read_lines(released / "ruined/metrics.jsonl"))
    message = refusal(capsys, "export", "--model", "ruined", "--out", "out")
    assert "had diverged by step 6" in message
    assert "ruined/checkpoints/6" in message
    assert commands.run("export --model ruined/checkpoints/6 --out out")["step"] == 6


def logged(training, heldout):
    """A line each ten steps. The held-out losses are by step."""
    lines = [{"step": 10 * index, "loss": loss} for index, loss in enumerate(training)]
    return [
        line | ({"heldout_loss": heldout[line["step"]]} if line["step"] in heldout else {}) for line in lines
    ]


@pytest.mark.parametrize(
    ("lines", "step", "is_diverged"),
    [
        (logged([7, 6, 5, 4], {0: 7, 30: 4}), 30, False),
        (logged([7, 5, 3, 1], {0: 7, 10: 5, 30: 9}), 30, False),
        (logged([7, 5, 4, 6.5], {0: 7, 20: 4, 30: 3.9}), 30, False),
        (logged([7, 5, 4, 4, 4, 6.5], {0: 7}), 50, False),
        (logged([7, 5, 4, 6.5], {0: 7, 20: 4, 30: 6.5}), 30, True),
        (logged([7, 5, 4, 6.5], {0: 7, 20: 4, 30: 6.5}), 20, False),
        (logged([7, 5, 4, 3.9], {0: 7, 20: 4, 30: 90}), 30, True),
        (logged([7, 5, 4, 3.9], {0: 7, 30: None}), 30, True),
        (logged([7, 4, 4, 4, 6.5, 6.5, 6.5], {0: 7}), 65, True),
        (logged([7, 5, 4, 400], {0: 7}), 30, True),
        ([*logged([7, 5], {0: 7}), {"step": 20, "loss": None, "skipped_streak": 8}], 12, True),
        ([*logged([7, 5], {0: 7}), {"step": 20, "loss": None, "skipped_streak": 8}], 10, False),
    ],
    ids=[
        *("learns", "overfits", "a hard batch", "a hard batch, not evaluated", "relapses", "before that"),
        *("at the very end", "not finite", "relapses, not evaluated", "explodes", "a streak", "before it"),
    ],
)
def test_a_step_has_diverged_only_if_its_own_weights_are_ruined(lines, step, is_diverged):
    assert bool(divergence(lines, step)) == is_diverged
