"""A key that the user gives and the command does not read is refused."""

import shutil

import pytest

from structxl_jax.config.resolve import resolve
from structxl_jax.config.schema import AdaptConfig, FinetuneConfig, PretrainConfig
from structxl_jax.config.unused_keys import refuse_unused_in_pretraining
from structxl_jax.config_files import read_config
from structxl_jax.errors import InputError
from structxl_jax.jobs.adapt import is_adapting
from structxl_jax.tasks.registry import task_for
from structxl_jax.tasks.used_keys import refuse_unused_in_training
from tests.finetuning.small import CONFIGS, TASK_FLAGS, records, write_lines
from tests.interop.folders import refusal
from tests.processes import CHECKOUT
from tests.released import commands
from tests.released.commands import FIXTURES

TUNED = ["--model", FIXTURES / "tuned-export", "--data", FIXTURES / "reviews.csv"]  # one class a row


def is_refused(capsys, key, *words):
    message = refusal(capsys, *words, f"--config.{key}")
    return f"config: {key.partition('=')[0]} " in message and "Leave it out" in message


@pytest.mark.parametrize(
    "key",
    [
        "task.threshold=0.9",
        "task.no_answer_threshold=1",
        "task.target=number",
        "task.target=labels",
        "task.class_weights=balanced",
        "task.scale=5",
        "data.stride=8",
        "data.tag_scheme=plain",
        "data.dev_share=0.2",
        "optimizer.learning_rate=1e-4",
        "train.epochs=2",
        "model.dropout=0.2",
        "seed=1",
    ],
)
def test_predict_and_evaluate_refuse_what_this_head_does_not_read(key, tmp_path, capsys):
    assert is_refused(capsys, key, "predict", *TUNED, "--out", tmp_path / "out.csv")
    assert is_refused(capsys, key, "evaluate", "--config=classify", *TUNED)
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    ("key", "command"),
    [
        ("task.top=2", "classify --data reviews.csv --model tuned-export"),
        ("data.length=16", "glue:stsb --data pairs.jsonl --predictions pairs-predicted.jsonl"),
        ("task.threshold=0.2", "rank --data ranked.jsonl --predictions ranked-predicted.jsonl"),
        ("task.scale=5", "similarity --data pairs.jsonl --model tuned-export"),
        ("objective.mask_rate=0.3", "heldout --data store --model structxl-export"),
        ("execution.remat=layer", "heldout --data store --model structxl-export"),
    ],
)
def test_every_evaluation_refuses_what_it_does_not_read(key, command, monkeypatch, capsys):
    monkeypatch.chdir(FIXTURES)
    assert is_refused(capsys, key, "evaluate", "--config", *command.split())


@pytest.mark.parametrize("command", ["finetune", "sweep"])
@pytest.mark.parametrize(
    ("task", "key"),
    [
        ("classes", "task.threshold=0.3"),
        ("classes", "task.fit_threshold=true"),
        ("classes", "data.stride=8"),
        ("classes", "data.split=test"),
        ("classes", "optimizer.momentum=0.9"),
        ("number", "task.top=3"),
        ("labels", "task.no_answer_threshold=1"),
        ("rank", "task.target=classes"),
        ("span", "data.long_text=cut"),
        ("tags", "task.scale=5"),
        ("pairs", "data.tag_scheme=plain"),
    ],
)
def test_training_refuses_before_it_makes_a_folder(command, task, key, tmp_path, capsys):
    data, run = write_lines(tmp_path / "data.jsonl", records(task)), tmp_path / "run"
    words = [command, "--config", CONFIGS[task], "--data", data, "--init=nothing", "--workdir", run]
    assert is_refused(capsys, key, *words, *TASK_FLAGS.get(task, [])) and not run.exists()


def test_a_share_is_refused_beside_a_dev_set(tmp_path, capsys):
    rows = records("classes")
    data, dev = write_lines(tmp_path / "a.jsonl", rows[:9]), write_lines(tmp_path / "b.jsonl", rows[9:])
    words = ["finetune", "--config=classify", "--data", data, "--init=nothing", "--workdir", tmp_path / "run"]
    assert is_refused(capsys, "data.dev_share=0.3", *words, "--dev", dev)
    assert "nothing" in refusal(capsys, *words, "--config.data.dev_share=0.3")


@pytest.mark.parametrize(
    ("recipe", "key"),
    [("xlnet", "mask_rate=0.3"), ("bert", "spans=false"), ("bert", "shuffle_rate=0.1")],
)
def test_pretraining_refuses_a_key_of_an_objective_that_is_off(recipe, key, tmp_path, capsys):
    words = [
        "pretrain",
        f"--config={recipe}:tiny",
        "--data",
        FIXTURES / "store",
        "--workdir",
        tmp_path / "run",
    ]
    assert is_refused(capsys, f"objective.{key}", *words)


def test_a_copy_of_a_shipped_config_asks_for_nothing_in_vain(tmp_path):
    for file in CHECKOUT.glob("configs/pretrain/*.py"):
        settings = read_config(PretrainConfig, "pretrain", str(shutil.copy(file, tmp_path)), {})
        refuse_unused_in_pretraining(settings.meant_to_apply, resolve(settings))
    for file in CHECKOUT.glob("configs/finetune/*.py"):
        name = f"{shutil.copy(file, tmp_path)}{ {'glue': ':cola', 'squad': ':v1.1'}.get(file.stem, '') }"
        settings = read_config(FinetuneConfig, "finetune", name, {})
        if is_adapting(settings):
            assert not read_config(AdaptConfig, "finetune", name, {}).meant_to_apply
            continue
        refuse_unused_in_training(
            settings, resolve(settings), task_for(resolve(settings).task), makes_dev_set=False
        )


def test_a_file_is_held_to_what_it_changes(tmp_path):
    source = "from structxl_jax.config_files import shipped_config\ndef get_config():\n"
    source += "    config = shipped_config('classify')\n    config.data.stride = 32\n    return config"
    (tmp_path / "mine.py").write_text(source)
    settings = read_config(FinetuneConfig, "finetune", str(tmp_path / "mine.py"), {})
    with pytest.raises(InputError, match=r"data\.stride would have no effect"):
        refuse_unused_in_training(
            settings, resolve(settings), task_for(resolve(settings).task), makes_dev_set=True
        )


def test_a_run_that_began_with_an_unused_key_goes_on_by_the_same_command(tmp_path):
    with commands.working_copy(tmp_path):
        assert commands.run(f"{commands.READING['finished']} --config.data.stride=128")["step"]
