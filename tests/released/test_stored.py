"""All that commit 90e2d32 stored still opens, and resumes to where that commit got. `write.py` made it."""

import json
from pathlib import Path

import pytest

from structxl_jax.cli.main import main
from structxl_jax.config.keys import key_types
from structxl_jax.config.schema import FinetuneConfig, PretrainConfig
from structxl_jax.jobs.compare import Comparison
from structxl_jax.jobs.sweep import Grid
from structxl_jax.training import upgrade
from structxl_jax.training.runs.run import Run
from tests.released import commands
from tests.released.commands import differences, key_paths, run

EXPECTED = commands.expected()


@pytest.fixture(autouse=True)
def copy(tmp_path):
    with commands.working_copy(tmp_path):
        yield


def test_the_checkout_has_every_file_as_it_was_written():
    assert not differences(EXPECTED["files"], commands.checksums())


def test_a_new_start_gets_the_new_defaults(other_defaults):
    assert Grid.load("classify", {}).points == [{"batch": 8, "rate": 1e-4, "epochs": 1, "dropout": 0}]
    assert Comparison.load("recipes:tiny", {}).variants["new"].optimizer.warmup_share == 0.5


@pytest.mark.parametrize("name", commands.cases(EXPECTED["resumed"], quick=["structbert", "tuning"]))
def test_an_unfinished_folder_resumes_to_the_same_losses_scores_and_weights(name, other_defaults):
    # They were written on one device. The first resumes on all eight, which takes longer.
    devices = "" if name == "structxl" else commands.keys("execution.devices=1")
    saved = commands.saved_step(commands.STOPPED[name])
    resumed = commands.resume(name, devices)
    assert not differences(EXPECTED["resumed"][name], resumed)
    # To train again from the first step would give the same figures.
    assert commands.resumed_from(commands.STOPPED[name]) == (saved, True)
    if name in ("sweep", "comparison"):  # now from the config that the resume has stored
        assert run(f"{commands.TRAINING[name]} --workdir {name}") == resumed["result"]


@pytest.mark.parametrize(
    ("name", "flag", "message"),
    [
        ("structxl", "--config=xlnet:tiny", "objective.word_order is True there and False here"),
        ("structxl", "--config=structxl:small", "model.layers is 2 there and 4 here"),
        ("tuning", "--config.optimizer.warmup_share=0.5", "warmup_share is 0.1 there and 0.5 here"),
        ("sweep", "--config.sweep.learning_rates=1e-4", "the grid is"),
        ("sweep", "--config.data.length=16", "data.length is 32 there and 16 here"),
        ("comparison", "--config=recipes:small", "bert's model.layers is 2 there and 4 here"),
    ],
)
def test_what_the_user_gives_still_conflicts(name, flag, message, capsys, other_defaults):
    assert main([*commands.TRAINING[name].split(), "--workdir", name, flag]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("name", "schema"), [("structxl", PretrainConfig), ("tuned", FinetuneConfig)])
def test_upgrade_gives_every_key_that_the_first_release_lacked(name, schema):
    assert upgrade.config_values(schema, Run(name).config_values).keys() == key_types(schema).keys()


@pytest.mark.parametrize("model", EXPECTED["models"])
def test_a_model_gives_the_same_tokens_vectors_scores_and_predictions(model):
    assert not differences(EXPECTED["models"][model], commands.use(model))


def test_an_export_keeps_its_history_though_its_config_has_no_place_for_a_key_of_the_run():
    """XLNet has no model.max_positions, which the fingerprint covers. The release lost this history."""
    assert run("export --model structxl-export --out again/xlnet")["step"] == 7


@pytest.mark.parametrize("model", [*commands.EXPORTED, "structbert-export", "tuned-export"])
def test_a_model_keeps_its_history_and_fingerprint_in_a_new_export(model):
    name = model.removesuffix("-export")
    result = run(f"export --model {model} --out again/{name}")
    assert key_paths(EXPECTED["exports"][name]) <= key_paths(result)
    released, today = (
        json.loads(Path(folder, "config.json").read_text()) for folder in (f"{name}-export", f"again/{name}")
    )
    assert released["structxl"]["history"]["step"] == result["step"] > 0
    assert not differences(released["structxl"], today["structxl"])


@pytest.mark.parametrize("name", EXPECTED["results"])
def test_a_command_says_the_same_of_what_was_stored(name):
    assert not differences(EXPECTED["results"][name], run(commands.READING[name]))


@pytest.mark.full
@pytest.mark.parametrize("name", EXPECTED["keys"])
def test_a_command_keeps_its_json_keys(name):
    # The demo prints the scores of its recipe, which then had these objectives too.
    of_old_demo = ("/word_order_", "/shuffled_tokens", "/sentence_", "/pairs", "/labelled_share")
    kept = {key for key in EXPECTED["keys"][name] if name != "demo" or not key.startswith(of_old_demo)}
    assert kept <= key_paths(run(commands.STARTING[name]))
