import math
import time
from types import SimpleNamespace

import jax
import pytest

from structxl_jax.config.schema import ExecutionConfig
from structxl_jax.config_files import load_pretrain_config
from structxl_jax.jobs.checks import embedding, speed, worker
from structxl_jax.jobs.checks.gradients import GradientCheck
from structxl_jax.jobs.checks.request import Assignment, Request
from structxl_jax.jobs.checks.results import Figure, Measurement
from structxl_jax.jobs.checks.worker import Check, run_each, work
from structxl_jax.models import attention
from structxl_jax.training import step

GIB = 2**30


def holding(measurement):
    return [figure.holds for figure in measurement.figures]


def results_of(checks, seconds=math.inf):
    return {
        message.result.name: message.result
        for message in run_each(checks, time.monotonic() + seconds)
        if message.result
    }


@pytest.mark.full
def test_slopes_expose_a_wrong_handwritten_gradient_and_the_reference_a_missing_sum(
    tmp_path, monkeypatch, patch_model
):
    def too_small(saved, gradient):
        for_scores, *others = attention._mix_backward(saved, gradient)
        return 0.95 * for_scores, *others

    def not_summed(local, axes):
        return jax.lax.psum(local, axes)._replace(grads=local.grads)

    keys = {"model.layers": 1, "data.length": 16, "model.dropout": 0, "objective.sentence": "none"}
    check = GradientCheck("absolute", ExecutionConfig(devices=2), tmp_path, keys)
    patch_model(attention._softmax_mix, "bwd", too_small)
    assert holding(check.compare("float32", "plain")) == [True, True], "the reference shares the fault"
    assert 0.04 < check.compare_slopes().figures[0].value < 0.1
    monkeypatch.setattr(step, "_summed", not_summed)
    assert holding(check.compare("float32", "plain")) == [True, False]


def test_a_check_that_raises_or_finds_nan_fails_and_the_others_go_on():
    def too_large():
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate")

    results = results_of(
        [
            Check("large", "", too_large),
            Check("wrong", "", lambda: 1 / 0),
            Check("nan", "", lambda: Measurement([Figure("error", math.nan, 1)])),
            Check("right", "", lambda: Measurement([Figure("error", 0, 0)])),
        ]
    )
    assert [result.status for result in results.values()] == ["failed", "failed", "failed", "passed"]
    assert "execution.remat=layer" in results["large"].note
    assert "ZeroDivisionError" in results["wrong"].note
    assert results["nan"].to_json()["figures"][0]["value"] is None


def test_a_check_is_not_begun_without_time():
    assert results_of([Check("late", "", pytest.fail)], seconds=-1)["late"].status == "skipped"


def test_a_config_that_the_devices_cannot_run_is_refused(tmp_path):
    request = Request("bert:tiny", {"execution.kernel": "stock"}, 64, None)
    assert (
        "needs a GPU or a TPU"
        in list(work(Assignment(request, str(tmp_path), math.inf, frozenset())))[-1].refusal
    )


@pytest.mark.parametrize(("limit", "rows"), [(0, 1), (15.75, 8), (30, 16), (105, 32)])
def test_an_accelerator_gets_base_with_a_batch_for_its_memory(monkeypatch, limit, rows):
    monkeypatch.setattr(worker, "jax", SimpleNamespace(default_backend=lambda: "gpu"))
    monkeypatch.setattr(worker.Placement, "memory_limit", int(limit * GIB) or None)
    _, config = worker.chosen_config(Request(None, {"execution.devices": "3"}, 64, None))
    assert (config.model.width, config.train.batch_size) == (768, 3 * rows)
    assert (config.model.backbone, config.optimizer.name) == ("rotary", "muon")


@pytest.mark.parametrize("platform", ["cpu", "gpu", "tpu"])
def test_an_accelerator_is_also_checked_with_its_kernel(tmp_path, monkeypatch, platform):
    monkeypatch.setattr(worker, "Placement", lambda execution: SimpleNamespace(platform=platform))
    assignment = Assignment(Request(None, {}, 64, None), str(tmp_path), math.inf, frozenset())
    names = [check.name for check in worker.schedule(load_pretrain_config("structxl2:tiny", {}), assignment)]
    fused = ["gradient rotary bfloat16 stock", "gradient absolute bfloat16 stock"]
    assert [name for name in names if "stock" in name] == fused * (platform != "cpu")


@pytest.mark.parametrize(("kernel", "status"), [("auto", "skipped"), ("stock", "failed")])
def test_a_kernel_that_the_machine_lacks_fails_only_if_it_is_asked_for(kernel, status):
    def compare(*_):
        raise NotImplementedError("too old")

    check = SimpleNamespace(compare=compare, execution=ExecutionConfig(kernel=kernel))
    result = results_of([Check("gradient", "", lambda: worker._compare_kernel(check))])["gradient"]
    assert result.status == status and "too old" in result.note


def test_peak_memory_is_the_fullest_devices_with_what_programs_reserve():
    counts = [{"peak_bytes_in_use": used, "peak_bytes_reserved": 4, "bytes_limit": 16} for used in (2, 3)]
    mesh = SimpleNamespace(local_devices=[SimpleNamespace(memory_stats=stats.copy) for stats in counts])
    assert speed._peak_memory(SimpleNamespace(mesh=mesh)) == (7, 16)


@pytest.mark.full
def test_the_embedding_check_notices_vectors_in_the_wrong_rows(monkeypatch):
    config = load_pretrain_config("structxl2:tiny", {"model.layers": 1, "execution.devices": 1})
    monkeypatch.setattr(embedding, "_SECONDS", 0)
    assert holding(embedding.measure_embedding(config)) == [True, True]
    in_order = embedding.TextEncoder.embed
    monkeypatch.setattr(embedding.TextEncoder, "embed", lambda *arguments: in_order(*arguments)[::-1])
    assert holding(embedding.measure_embedding(config)) == [True, False]
