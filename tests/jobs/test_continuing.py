"""How `--config` and a checkpoint make one config."""

import dataclasses
import functools

import pytest

from structxl_jax.config.model_defaults import for_continuing
from structxl_jax.config.resolve import resolve
from structxl_jax.config.schema import ModelConfig, PretrainConfig
from structxl_jax.config_files import read_config
from structxl_jax.errors import InputError
from tests.jobs.trained import trained

SMALL_BERT = ModelConfig("absolute", 3, 384, 12, 1000, "gelu_tanh", dropout=0.2, max_positions=128)
CHINESE_XLNET = ModelConfig("relative", activation="relu")


def continued(name, architecture, **overrides):
    dotted = {key.replace("__", "."): value for key, value in overrides.items()}
    return resolve(read_config(PretrainConfig, "pretrain", str(name), dotted), model=trained(architecture))


def test_with_no_size_the_architecture_is_the_checkpoints():
    config = continued("structbert", SMALL_BERT)
    assert (config.model, config.data.length, config.objective.sentence) == (SMALL_BERT, 128, "order")


def test_a_size_that_fits_keeps_the_checkpoints_activation():
    assert continued("xlnet:base", CHINESE_XLNET).model == CHINESE_XLNET


def test_defaults_for_continuing_yield_to_explicit_keys():
    config = continued("structxl", CHINESE_XLNET)
    assert (config.optimizer.learning_rate, config.train.steps, config.train.batch_size) == (2e-5, 10_000, 32)
    # These are the recipe's own values, which must not be taken for unset ones.
    config = continued(
        "structxl", CHINESE_XLNET, optimizer__learning_rate="1e-4", train__steps="1e6", data__length="64"
    )
    assert (config.optimizer.learning_rate, config.train.steps) == (1e-4, 1_000_000)
    assert (config.data.length, config.data.reuse_length) == (64, 32)


@pytest.mark.parametrize(
    ("tokens", "given", "expected"),
    [
        (10**9, {}, (10_000, 32, 512, 1000)),
        (20_000_000, {}, (1221, 32, 512, 306)),
        (10_000_000, {}, (1221, 16, 512, 306)),
        (2_048_000, {}, (1000, 16, 128, 250)),
        (500_000, {}, (977, 8, 128, 245)),  # two epochs
        (10_240, {}, (100, 8, 128, 100)),  # ten
        (2_048_000, {"train.batch_size": 64, "data.length": 320}, (100, 64, 320, 100)),
    ],
)
def test_a_continued_run_is_sized_to_its_text(tokens, given, expected):
    source = read_config(PretrainConfig, "pretrain", "modernbert", given)
    defaults = functools.partial(for_continuing, text_tokens=tokens)
    config = resolve(source, model=trained(ModelConfig("absolute")), model_defaults=defaults)
    train = config.train
    assert (train.steps, train.batch_size, config.data.length, train.eval_every) == expected


def test_a_new_vocabulary_takes_larger_steps():
    source = read_config(PretrainConfig, "pretrain", "modernbert", {})
    defaults = functools.partial(for_continuing, new_vocabulary=True)
    config = resolve(source, model=trained(SMALL_BERT), model_defaults=defaults)
    assert (config.optimizer.learning_rate, config.new_weights.rate_factor) == (2e-4, 4)


def test_the_large_recipes_accumulation_goes_with_its_batch():
    large = ModelConfig("relative", 24, 1024, 16)
    assert continued("xlnet:large", large).execution.accumulation == 1
    assert continued("xlnet:large", large, train__batch_size="8192").execution.accumulation > 1


def test_dropout_may_differ_and_a_key_may_repeat_the_checkpoint():
    config = continued(
        "xlnet", CHINESE_XLNET, model__dropout="0", model__layers="12", model__inner_width="3072"
    )
    assert config.model == dataclasses.replace(CHINESE_XLNET, dropout=0)


@pytest.mark.parametrize(
    ("name", "architecture", "overrides", "expected"),
    [
        ("xlnet", CHINESE_XLNET, {"model__activation": "gelu"}, "'gelu', but the-model has 'relu'. Drop"),
        ("xlnet", ModelConfig("relative"), {"model__activation": "relu"}, "'relu', but the-model has 'gelu'"),
        ("bert", SMALL_BERT, {"model__layers": "12"}, "model.layers is 12, but the-model has 3"),
        ("bert", SMALL_BERT, {"model__inner_width": "0"}, "the-model has 1000"),
        ("bert:base", SMALL_BERT, {}, "Give --config bert with no size"),
        ("structxl", SMALL_BERT, {}, "Continue it with --config structbert or modernbert or bert"),
        ("bert", CHINESE_XLNET, {}, "Continue it with --config structxl or xlnet"),
        ("bert", SMALL_BERT, {"model__layer": "3"}, "Did you mean model.layers"),
        ("bert", SMALL_BERT, {"train__steps": "many"}, "must be a valid integer"),
        ("bert", SMALL_BERT, {"data__length": "256"}, "exceeds model.max_positions"),
    ],
)
def test_a_key_that_conflicts_with_the_checkpoint_is_refused(name, architecture, overrides, expected):
    with pytest.raises(InputError, match=expected):
        continued(name, architecture, **overrides)


def test_a_config_file_means_what_it_says(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("def get_config():\n    return {'optimizer': {'learning_rate': 1e-4}}")
    config = continued(file, SMALL_BERT)
    assert (config.optimizer.learning_rate, config.train.steps, config.model) == (1e-4, 10_000, SMALL_BERT)
    file.write_text("def get_config():\n    return {'model': {'layers': 5}}")
    with pytest.raises(InputError, match=r"Take model\.layers out of"):
        continued(file, SMALL_BERT)
