import dataclasses
import functools

import jax
import pytest

from structxl_jax.config_files import load_pretrain_config
from structxl_jax.jobs.pretrain import blank_trainer
from structxl_jax.training import fitting


def fit(name, limit_bytes, keys=(), vocab_size=32_000):
    """By default in the way that an accelerator computes."""
    config = load_pretrain_config(
        name, {"train.dtype": "bfloat16", "execution.scan_layers": "on", **dict(keys)}
    )
    build = functools.cache(functools.partial(blank_trainer, config, vocab_size, jax.devices()[:1]))
    return fitting.fitted(build, config.execution, limit_bytes), build


@pytest.mark.parametrize("recipe", ["structxl2", "structxl", "structbert"])
def test_base_takes_fewer_micro_batches_in_more_memory(recipe, monkeypatch):
    row_bytes, estimates = fitting.row_bytes, {}

    def traced_once(task, *arguments):  # a row's size does not depend on the limit
        if task.config not in estimates:
            estimates[task.config] = row_bytes(task, *arguments)
        return estimates[task.config]

    monkeypatch.setattr(fitting, "row_bytes", traced_once)
    small, build = fit(f"{recipe}:base", 16 * 10**9)
    large = fitting.fitted(build, dataclasses.replace(small, accumulation=1), 80 * 10**9)
    assert small.remat == large.remat == "none"
    assert build(small)[0].train.batch_size > small.accumulation > large.accumulation > 1


@pytest.mark.full
def test_the_compiled_step_needs_less_than_the_limit_and_over_a_quarter_of_it():
    limit = 10**8
    execution, build = fit("structxl2:tiny", limit, {"train.batch_size": 256, "train.dtype": "float32"}, 4000)
    trainer, batch = build(execution)
    needs = trainer.trace(batch).lower().compile().memory_analysis()
    assert limit / 4 < needs.temp_size_in_bytes + needs.argument_size_in_bytes < limit


@pytest.mark.full
def test_layers_are_recomputed_only_where_one_row_is_too_much():
    execution, _ = fit("modernbert:base", 6 * 10**9, {"data.length": 8192, "train.batch_size": 4})
    assert execution.remat == "layer"


@pytest.mark.parametrize("key", [("accumulation", 2), ("remat", "attention"), ("fit", False)])
def test_what_the_user_chose_is_kept(key):
    execution, _ = fit("bert:base", 10**9, {f"execution.{key[0]}": key[1]})
    assert (
        dataclasses.asdict(execution).items() >= ({"accumulation": 1, "remat": "none"} | dict([key])).items()
    )
