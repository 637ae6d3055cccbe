"""All that commit 90e2d32 stored still opens, and resumes to where that commit got. `write.py` made it."""

import json
from pathlib import Path

import pytest

from tests.released import commands
from tests.released.commands import differences, key_paths, run

EXPECTED = commands.expected()


@pytest.fixture(autouse=True)
def copy(tmp_path):
    with commands.working_copy(tmp_path):
        yield


def test_the_checkout_has_every_file_as_it_was_written():
    assert not differences(EXPECTED["files"], commands.checksums())


@pytest.mark.parametrize("name", EXPECTED["resumed"])
def test_an_unfinished_folder_resumes_to_the_same_losses_scores_and_weights(name):
    # They were written on one device. The first resumes on all eight, which takes longer.
    devices = "" if name == "structxl" else commands.keys("execution.devices=1")
    saved = commands.saved_step(commands.STOPPED[name])
    assert not differences(EXPECTED["resumed"][name], commands.resume(name, devices))
    # To train again from the first step would give the same figures.
    assert commands.resumed_from(commands.STOPPED[name]) == (saved, True)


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


@pytest.mark.parametrize("name", EXPECTED["keys"])
def test_a_command_keeps_its_json_keys(name):
    assert set(EXPECTED["keys"][name]) <= key_paths(run(commands.STARTING[name]))
