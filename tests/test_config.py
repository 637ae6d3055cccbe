import dataclasses
import re

import pytest

from structxl_jax.config.keys import build, key_types
from structxl_jax.config.schema import PretrainConfig
from structxl_jax.config_files import load_pretrain_config
from structxl_jax.errors import InputError
from tests.processes import CHECKOUT


@pytest.mark.parametrize("size", ["tiny", "small", "base", "large"])
@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ("bert", ("absolute", "masked", False, 2, False)),
        ("structbert", ("absolute", "masked", True, 3, False)),
        ("xlnet", ("relative", "permutation", False, 0, True)),
        ("structxl", ("relative", "permutation", True, 3, True)),
    ],
)
def test_the_recipes(recipe, size, expected):
    config = load_pretrain_config(f"{recipe}:{size}", {})
    objective, data = config.objective, config.data
    recurrent = data.memory_length > 0
    assert (
        config.model.backbone,
        objective.tokens,
        objective.word_order,
        objective.sentence_classes,
        recurrent,
    ) == expected
    assert data.reversed_rows == recurrent
    assert build(PretrainConfig, dataclasses.asdict(config)) == config


def test_xlnet_large_is_the_papers():
    config = load_pretrain_config("xlnet:large", {})
    assert (config.data.length, config.data.reuse_length, config.data.memory_length) == (512, 256, 384)
    assert (config.train.batch_size, config.train.steps, config.optimizer.learning_rate) == (
        8192,
        500_000,
        4e-4,
    )
    assert config.optimizer.warmup_share * config.train.steps == 40_000


def test_overrides_are_parsed_and_derived_keys_follow_unless_they_are_set():
    overrides = {"data.length": "128", "train.steps": "1e4", "model.dropout": "0", "objective.spans": "False"}
    config = load_pretrain_config("xlnet", overrides)
    assert (config.data.reuse_length, config.data.memory_length) == (64, 96)
    assert (config.train.steps, config.model.dropout, config.objective.spans) == (10_000, 0.0, False)
    config = load_pretrain_config("xlnet", {"data.memory_length": "10"} | overrides)
    assert (config.data.reuse_length, config.data.memory_length) == (64, 10)


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("xlnet:tiny", {"train.step": "1"}, "unknown key train.step. Did you mean train.steps?"),
        ("xlnet:tiny", {"learning_rate": "1"}, "Did you mean optimizer.learning_rate?"),
        ("xlnet:tiny", {"train": "1"}, "unknown key train."),
        ("xlnet:tiny", {"train.steps": "1.5"}, "train.steps is '1.5'. It must be a valid integer."),
        ("xlnet:tiny", {"model.dropout": "nan"}, "model.dropout is 'nan'. It must be a finite number."),
        ("xlnet:tiny", {"model.dropout": "1"}, "model.dropout is '1'. It must be less than or equal to 0.9."),
        ("xlnet:tiny", {"objective.spans": "maybe"}, "It must be a valid boolean."),
        ("xlnet:tiny", {"train.dtype": "float16"}, "It must be 'auto', 'float32' or 'bfloat16'."),
        ("xlnet:tiny", {"model.heads": "3"}, "Set model.heads to one of 1, 2, 4, 8, 16, 32."),
        ("xlnet:tiny", {"data.reuse_length": "60"}, "leaves no room"),
        ("xlnet:tiny", {"data.reuse_length": "0"}, "or data.memory_length=0"),
        ("bert:tiny", {"objective.tokens": "permutation"}, "needs the relative or rotary backbone"),
        ("bert:tiny", {"data.length": "600"}, "exceeds model.max_positions"),
        ("xlnet:tin", {}, "Did you mean tiny?"),
        ("xlnett:tiny", {}, "Did you mean xlnet?"),
    ],
)
def test_a_wrong_config_names_the_cause_and_the_cure(name, overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_pretrain_config(name, overrides)


def test_a_users_file_builds_on_a_shipped_config_and_takes_an_argument(tmp_path):
    path = tmp_path / "my config.py"
    path.write_text(
        "from structxl_jax.config_files import shipped_config\n"
        "def get_config(layers='3'):\n"
        "    config = shipped_config('structxl:small')\n"
        "    config.model.layers = int(layers)\n"
        "    return config\n"
    )
    assert load_pretrain_config(str(path), {}).model.layers == 3
    assert load_pretrain_config(f"{path}:5", {"seed": "2"}) == load_pretrain_config(
        "structxl:small", {"model.layers": 5, "seed": 2}
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def get_config():\n    return {'model': {'layer': 2}}", "Did you mean model.layers?"),
        (
            "def get_config():\n    return {'model': {'layers': 'two'}}",
            "model.layers is 'two'. It must be a valid integer.",
        ),
        ("def get_config():\n    return missing", "mine.py, line 2: NameError"),
        ("def get_config(:", "SyntaxError"),
        ("def get_config(): pass", "returned NoneType"),
        ("config = {}", "no function get_config"),
    ],
)
def test_a_wrong_file_is_one_message(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=re.escape(message)):
        load_pretrain_config(str(tmp_path / "mine.py"), {})


def test_the_manual_lists_exactly_the_keys():
    manual = (CHECKOUT / "docs" / "configs.md").read_text()
    first_cells = re.findall(r"^\| (`[^|]*) \|", manual.partition("## Keys")[2], re.MULTILINE)
    assert {key for cell in first_cells for key in re.findall(r"`([\w.]+)`", cell)} == set(
        key_types(PretrainConfig)
    )
