"""`pretrain`, `evaluate` and `inspect`, as a user runs them."""

import json

import pytest

from structxl_jax.cli.main import main
from tests.objectives.corpora import SMALL_MODEL, random_documents, store_of
from tests.text.vocabularies import numbered_tokenizer, word_piece_tokenizer

SETTINGS = SMALL_MODEL | {
    "model.layers": 1,
    "train.steps": 40,
    "train.log_every": 10,
    "train.eval_every": 0,
    "execution.devices": 1,
}
FLAGS = [f"--config.{key}={value}" for key, value in SETTINGS.items()]


def result_of(capsys, *words):
    assert main([*map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def refusal_of(capsys, *words):
    assert main(list(map(str, words))) == 2
    output = capsys.readouterr()
    assert not output.out
    (line,) = output.err.splitlines()
    return line


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    documents = [[[6 + topic % 50] * 6] * 8 for topic in range(120)]  # one word a document: easy to learn
    return store_of(tmp_path_factory.mktemp("store"), documents[:100], heldout=documents[100:]).path


@pytest.fixture(scope="module")
def command(store, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("runs") / "a run"
    words = ["pretrain", "--config", "structxl:tiny", *FLAGS, "--config.optimizer.learning_rate", "0.02"]
    words += ["--data", str(store), "--workdir", str(workdir)]
    assert main(words) == 0
    return words, workdir


def test_a_run_learns_logs_and_is_scored_alike_by_evaluate(command, store, capsys):
    words, workdir = command
    lines = [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]
    assert [line["step"] for line in lines] == [0, 10, 20, 30, 40]
    assert lines[0]["heldout_token_loss"] == pytest.approx(lines[0]["heldout_unigram_loss"], abs=0.1)
    assert lines[-1]["labelled_share"] == pytest.approx(0.5, abs=0.2)
    assert (workdir / "checkpoints" / "40").is_dir()
    finished = result_of(capsys, *words)
    assert finished["step"] == 40
    assert (
        finished.pop("flops")
        == 40 * json.loads((workdir / "run.json").read_text())["facts"]["flops_per_step"]
    )
    assert finished["token_loss"] < finished["unigram_loss"] - 0.3
    assert {"word_order_accuracy", "word_order_baseline", "sentence_accuracy", "sentence_baseline"} < set(
        finished
    )
    evaluated = result_of(capsys, "evaluate", "--config", "heldout", "--data", store, "--model", workdir)
    assert evaluated == pytest.approx(finished, rel=1e-4)


def test_another_config_corpus_or_tokenizer_is_refused_and_nothing_changes(command, tmp_path, capsys):
    words, workdir = command
    before, other = contents(workdir), store_of(tmp_path, random_documents(50), numbered_tokenizer(61)).path
    assert "model.layers is 1 there and 3 here" in refusal_of(capsys, *words, "--config.model.layers=3")
    assert "the data is" in refusal_of(capsys, *words[:-4], "--data", other, "--workdir", workdir)
    assert "another tokenizer" in refusal_of(capsys, *words, "--data", other)
    assert "another tokenizer" in refusal_of(
        capsys, "evaluate", "--config", "heldout", "--data", other, "--model", workdir
    )
    assert contents(workdir) == before


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--config.train.stepz=1"], "Did you mean train.steps?"),
        (["--config.train.steps"], "has no value"),
        (["--config.model.heads=5"], "not a multiple of model.heads"),
        (["--config.train.batch_size=9999"], "train.batch_size=610 or less"),
        (["--config.execution.accumulation=3"], "train.batch_size"),
        (["--data", "no/such/store"], "no/such/store"),
        (["--data", "store:-1"], "Give a number above 0"),
        (["--epochs", "3"], "as in --config.train.batch_size=16. See `structxl pretrain --help`"),
    ],
)
def test_wrong_input_is_one_message_and_leaves_no_run(store, tmp_path, capsys, extra, message):
    words = ["pretrain", "--config", "xlnet:tiny", *FLAGS, "--data", store, "--workdir", tmp_path / "run"]
    assert message in refusal_of(capsys, *words, *extra)
    assert not (tmp_path / "run").exists()


def test_inspect_shows_what_restores_the_text(tmp_path, capsys):
    words = ["[red]", "\x1b[2J", *"abcdefghijklmnopqrstuvwx"]
    store = store_of(
        tmp_path, [[list(range(6, 19)), list(range(19, 32))]] * 90, word_piece_tokenizer(words)
    ).path
    command = [
        "inspect",
        "--config",
        "structbert:tiny",
        "--data",
        store,
        "--step",
        2,
        "--config.objective.shuffle_rate=0.3",
    ]
    example = result_of(capsys, *command)
    restored = example["pieces"].copy()
    for target in example["targets"]:
        restored[target["position"]] = target["answer"]
    for run in example["shuffled"]:
        restored[run["position"] : run["position"] + 3] = run["answer"]
    assert example["shuffled"]
    assert restored != example["pieces"]
    for side in " ".join(restored[1:]).split(" [SEP] ")[:2]:
        assert side in " ".join(words)

    assert main(list(map(str, command))) == 0
    printed = capsys.readouterr().out
    assert printed.count("⟦") == len(example["targets"]) + 1  # and the legend
    assert f"{example['sentence_label']}: B " in printed
    assert "[red]" in printed
    assert "\x1b" not in printed
