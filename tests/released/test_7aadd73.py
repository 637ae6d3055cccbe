"""All that commit 7aadd73 stored still opens, and resumes to where that commit got. See v7aadd73/."""

import shutil

import pytest

from tests.released import commands
from tests.released.commands import differences
from tests.released.v7aadd73.commands import (
    FIXTURES,
    READING,
    STOPPED_TRIALS,
    TRAINING,
    TRIAL_FIXTURES,
    TRIALS,
    use,
)

EXPECTED, EXPECTED_TRIALS = commands.expected(FIXTURES), commands.expected(TRIAL_FIXTURES)


@pytest.fixture(autouse=True)
def copy(tmp_path):
    with commands.working_copy(tmp_path, FIXTURES):
        yield


def test_the_checkout_has_every_file_as_it_was_written():
    assert not differences(EXPECTED["files"], commands.checksums(FIXTURES))
    assert not differences(EXPECTED_TRIALS["files"], commands.checksums(TRIAL_FIXTURES))


@pytest.mark.parametrize("name", commands.cases(TRAINING, quick=["structxl2", "classes"]))
def test_an_unfinished_run_resumes_with_the_settings_that_it_began_with(name, other_defaults):
    saved = commands.saved_step(name)
    resumed = commands.resume(name, commands.keys("execution.devices=1"), TRAINING)
    assert not differences(EXPECTED["resumed"][name], resumed)
    assert commands.resumed_from(name) == (saved, True)


@pytest.mark.parametrize("name", TRIALS)
def test_an_unfinished_sweep_or_comparison_resumes_to_the_same_results(name, other_defaults):
    shutil.copytree(TRIAL_FIXTURES, ".", dirs_exist_ok=True)
    saved = commands.saved_step(STOPPED_TRIALS[name])
    resumed = commands.resume(name, commands.keys("execution.devices=1"), TRIALS, STOPPED_TRIALS)
    assert not differences(EXPECTED_TRIALS["resumed"][name], resumed)
    assert commands.resumed_from(STOPPED_TRIALS[name]) == (saved, True)


@pytest.mark.parametrize("model", EXPECTED["models"])
def test_a_model_gives_the_same_tokens_vectors_scores_and_predictions(model):
    assert not differences(EXPECTED["models"][model], use(model))


@pytest.mark.parametrize("name", READING)
def test_a_model_scores_the_same_on_the_rows_that_its_run_held_out(name):
    assert not differences(EXPECTED["results"][name], commands.run(READING[name]))
