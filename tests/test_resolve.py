"""What a resume keeps and what it refuses. tests/released trains such resumes."""

import json

import pytest

from structxl_jax import presets
from structxl_jax.config import model_defaults
from structxl_jax.config.keys import dotted
from structxl_jax.config.resolve import StoredConfig, resolve, resolve_part
from structxl_jax.config.schema import FinetuneConfig, ModelConfig, PretrainConfig, TaskSetup
from structxl_jax.config_files import read_config
from structxl_jax.errors import InputError
from structxl_jax.jobs.trials import claim_trials
from structxl_jax.training import upgrade
from tests.jobs.trained import trained

SMALL_BERT = ModelConfig("absolute", 3, 384, 12, max_positions=128)
NOTHING = StoredConfig("", {})


def recipe(name, **overrides):
    dotted_keys = {key.replace("__", "."): value for key, value in overrides.items()}
    return read_config(PretrainConfig, "pretrain", str(name), dotted_keys)


def begin(source, model=None):
    return StoredConfig(source.recipe, dotted(resolve(source, model=model)))


def resumed(source, stored, named=True, model=None, announce=False):
    """The first release stored no recipe's name."""
    name = upgrade.recipe_name(stored.recipe if named else None, stored.values, source, model is not None)
    values = upgrade.config_values(source.schema, stored.values)
    return resolve(source, StoredConfig(name, values), model, announce=announce)


@pytest.fixture
def improve(monkeypatch):
    """Ships other defaults, as a later release might."""
    better = {"optimizer": {"learning_rate": 7e-4, "warmup_share": 0.3}, "execution": {"remat": "layer"}}
    better |= {"model": {"layers": 3, "width": 96, "heads": 2}, "data": {"length": 48}}
    return lambda: monkeypatch.setitem(presets._SIZES, "tiny", better)


@pytest.mark.parametrize("named", [True, False])
def test_a_resume_keeps_all_but_what_is_given_and_how_it_is_executed(improve, named, caplog):
    begun = begin(recipe("xlnet:tiny", train__steps="9", execution__accumulation="2"))
    begun.values["model.heads"] = 2  # as in the first release
    improve()
    with caplog.at_level("INFO"):
        config = resumed(recipe("xlnet:tiny", train__log_every="3"), begun, named, announce=True)
    changed = {key: value for key, value in dotted(config).items() if value != begun.values[key]}
    assert changed == {"train.log_every": 3, "execution.accumulation": 1, "execution.remat": "layer"}
    assert "optimizer.learning_rate=0.002" in caplog.text and "beta1" not in caplog.text


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("other", ["bert:tiny", "structxl:tiny", "xlnet:small", "xlnet"])
def test_under_another_name_nothing_is_kept(other, named):
    assert resumed(recipe(other), begin(recipe("xlnet:tiny")), named) == resolve(recipe(other))


def test_a_name_with_no_size_is_that_of_base():
    assert resumed(recipe("xlnet"), begin(recipe("xlnet:base", seed="4"))).seed == 4


def test_a_key_that_is_newer_than_the_run_has_the_old_behaviour():
    stored = begin(recipe("modernbert:tiny"))
    assert stored.values.pop("optimizer.name") == "muon"
    assert resumed(recipe("modernbert:tiny"), stored).optimizer.name == "adamw"


def test_a_file_gives_only_what_it_changes_and_still_beats_fitted_defaults(improve, tmp_path):
    file = tmp_path / "mine.py"
    source = "from structxl_jax.config_files import shipped_config\n"
    source += "def get_config():\n    config = shipped_config({!r})\n    config.seed = {}\n    return config"
    file.write_text(source.format("bert:tiny", 1))
    begun = begin(recipe(file))
    improve()
    file.write_text(source.format("bert:tiny", 2))
    config = resumed(recipe(file), begun)
    assert (config.seed, config.optimizer.learning_rate, config.model.width) == (2, 1e-3, 128)
    file.write_text(source.format("bert", 0) + "\n")
    config = resolve(recipe(file, data__length="64"), model=trained(SMALL_BERT))
    assert (config.optimizer.learning_rate, config.train.steps) == (1e-4, 1_000_000)


def test_a_checkpoint_overrules_the_model_keys_of_a_recipe(monkeypatch):
    monkeypatch.setitem(presets._SIZES, "base", {"model": {"activation": "relu", "layers": 22}})
    assert resolve(recipe("bert"), model=trained(SMALL_BERT)).model == SMALL_BERT


@pytest.mark.parametrize("named", [True, False])
def test_a_continued_run_keeps_the_defaults_that_were_fitted_to_its_model(monkeypatch, named):
    stored = begin(recipe("bert"), model := trained(SMALL_BERT))
    monkeypatch.setattr(model_defaults, "_CONTINUING_RATE", 1.0)
    assert dotted(resumed(recipe("bert"), stored, named, model)) == stored.values
    assert begin(recipe("bert"), model) != stored


def test_a_sizes_name_fits_a_model_of_that_size_with_other_heads():
    model = trained(ModelConfig(layers=2, width=128, heads=2))  # the first release's tiny
    assert resolve(recipe("structbert:tiny"), model=model).model.heads == 2


def test_a_file_whose_value_has_become_the_default_still_resumes(tmp_path):
    source = "from structxl_jax.config_files import shipped_config\ndef get_config():\n"
    (file := tmp_path / "mine.py").write_text(
        source + "    config = shipped_config('bert:tiny')\n    config.model.heads = 4\n    return config"
    )
    stored = StoredConfig("", dotted(PretrainConfig(7, ModelConfig(layers=2, width=128, heads=4))))
    assert resumed(recipe(file), stored, named=False).seed == 7


def test_a_tasks_keys_are_checked_before_the_model_and_against_it():
    given = {"data.long_text": "memory", "data.length": "2048", "model.heads": "5"}
    settings = read_config(FinetuneConfig, "finetune", "classify", given)
    assert resolve_part(settings, None, TaskSetup).data.length == 2048
    with pytest.raises(InputError, match=r"train\.epochs is -1"):
        resolve_part(settings.with_overrides({"train.epochs": -1}), None, TaskSetup)
    assert resolve(settings, model=trained(ModelConfig("relative", 2, 40, 5))).data.length == 2048
    with pytest.raises(InputError, match=r"model\.heads is 5, but the-model has 12"):
        resolve(settings, model=trained(SMALL_BERT))


def test_a_folder_has_one_sweep_at_a_time_and_loses_no_result(tmp_path):
    def claim():
        return claim_trials(str(tmp_path), "sweep", {"seed": 0}, NOTHING, None)

    with claim() as first:
        with pytest.raises(InputError, match="in use by another"), claim():
            pass
        first.run("a", lambda run: {"f1": 1}, {})
    with claim() as second:
        second.run("b", lambda run: {"f1": 2}, {})
    assert json.loads((tmp_path / "sweep.json").read_text())["results"] == {"a": {"f1": 1}, "b": {"f1": 2}}


def test_a_folder_of_other_files_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes.txt").touch()
    with (
        pytest.raises(InputError, match="not empty"),
        claim_trials(str(tmp_path), "sweep", {}, NOTHING, None),
    ):
        pass
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]
