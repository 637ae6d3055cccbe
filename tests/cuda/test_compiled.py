"""Programs compiled for an H100, with none present. Nothing here runs. `make test-cuda` has the compiler."""

import functools
import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from structxl_jax.cli.main import main
from structxl_jax.config_files import load_pretrain_config
from structxl_jax.jobs.pretrain import blank_trainer
from structxl_jax.training.devices.gpus import Cluster
from structxl_jax.training.traffic import count_traffic

pytestmark = pytest.mark.cuda
MIB = 2**20  # of f32[512,512]


@pytest.fixture(autouse=True, scope="module")
def compiler():
    pytest.importorskip("jax_cuda13_plugin")


def traffic_of(function, *shapes, chips=1):
    mesh = Mesh(np.array(Cluster.named(f"h100-{chips}").devices()), "all")
    mapped = jax.shard_map(function, mesh=mesh, in_specs=P(), out_specs=P(), check_vma=False)
    abstract = functools.partial(jax.ShapeDtypeStruct, dtype=jnp.float32, sharding=NamedSharding(mesh, P()))
    return count_traffic(jax.jit(mapped).lower(*map(abstract, shapes)).compile().as_text(), chips)


def summed_in_turn(stack):
    return jax.lax.scan(lambda total, row: (jnp.sin(total) + row, None), jnp.zeros(stack.shape[1:]), stack)[0]


@pytest.mark.parametrize(
    ("function", "shapes", "mebibytes"),
    [
        (lambda x, y: (jnp.tanh(x) * y + x).astype(jnp.bfloat16), [(512, 512)] * 2, 2.5),
        (jnp.matmul, [(512, 1024), (1024, 2048)], 2 + 8 + 4),
        (lambda x: x.sum(axis=1), [(4096, 512)], 8),
        (lambda table: table[jnp.arange(512) * 7], [(4096, 512)], 2),
        (summed_in_turn, [(20, 512, 512)], 1 + 20 * 3),
    ],
    ids=["elementwise", "product", "sum", "gather", "scan"],
)
def test_the_counter_agrees_with_a_count_by_hand(function, shapes, mebibytes):
    assert traffic_of(function, *shapes).memory_bytes == pytest.approx(mebibytes * MIB, rel=0.01)


@pytest.mark.parametrize(
    ("collective", "chips", "mebibytes"),
    [(jax.lax.psum, 8, 2 * 7 / 8), (jax.lax.all_gather, 4, 3), (jax.lax.psum_scatter, 16, 15 / 16)],
)
def test_a_collective_sends_what_a_ring_does(collective, chips, mebibytes):
    traffic = traffic_of(lambda x: collective(x, "all"), (16, 16384), chips=chips)
    assert traffic.sent_bytes == mebibytes * MIB


def plan(capsys, *words):
    assert main(["plan", "--json", *words]) == 0
    captured = capsys.readouterr()
    return json.loads(captured.out), captured.err


def test_a_few_layers_of_base_allow_over_30_percent_with_cudnn(capsys):
    result, report = plan(capsys, "--config=structxl2:base", "--config.model.layers=4", "--topology=h100-8")
    assert result["fits"] and result["kernel"] == "stock" and result["bound_by"] == "memory"
    seconds = result["traffic_bytes"] / 3.35e12
    assert result["utilization_bound"] == pytest.approx(result["flops_per_step"] / (8 * 989e12 * seconds))
    assert result["utilization_bound"] > 0.3 and "This is an estimate" in report
    # The gradient is summed in float32, and Muon's matrices are gathered in bfloat16.
    assert 4 * 2 * 7 / 8 < result["exchanged_bytes"] / result["parameters"] < 4 * 2 * 7 / 8 + 2


def test_a_low_bound_sets_the_duration_of_a_sharded_step_on_two_hosts(capsys):
    keys = ["model.layers=2", "execution.fsdp=8", "execution.accumulation=2"]
    words = ["--config=structxl:tiny", "--vocab-size=256", *(f"--config.{key}" for key in keys)]
    result, _ = plan(capsys, *words, "--topology=a100-40gb-16")
    assert result["chips"] == 16 and result["kernel"] == "plain"
    assert result["utilization"] == result["utilization_bound"] < 0.1
    assert result["step_seconds"] == pytest.approx(result["traffic_bytes"] / 1.555e12)


def test_every_layer_and_stream_goes_through_cudnn_and_muon_gathers_each_shape_once():
    config = load_pretrain_config("structxl2:tiny", {"execution.kernel": "stock"})
    trainer, batch = blank_trainer(config, 256, Cluster.named("h200-4").devices(), config.execution)
    program = trainer.trace(batch).lower().compile().as_text()
    # Two layers have two streams, and the last has only the queries.
    assert len(re.findall(r'custom_call_target="__cudnn\$fmha\w+Backward"', program)) == 5
    gathered = " ".join(re.findall(r"= (.*) all-gather-start\(", program))
    assert sorted(re.findall(r"(\w+)\[12,(\d+,\d+)\]", gathered)) == [("bf16", "96,160"), ("bf16", "96,96")]


def test_muon_gathers_no_more_on_a_large_pod_than_on_a_small_one(capsys):
    words = ["--config=structxl2:tiny", "--config.model.layers=1", "--config.train.batch_size=512"]
    small, large = (plan(capsys, *words, f"--topology=h100-{chips}")[0] for chips in (32, 512))
    assert large["exchanged_bytes"] < 1.05 * small["exchanged_bytes"]


def test_a_batch_that_several_hosts_cannot_divide_gets_advice_that_works(capsys):
    assert main(["plan", "--config=structxl2:base", "--topology=h100-24"]) == 2
    assert "Set train.batch_size to 240 or 264." in capsys.readouterr().err


def test_a_jax_that_compiles_cudnn_only_on_a_gpu_plans_plain_attention(capsys, monkeypatch):
    monkeypatch.setattr("structxl_jax.jobs.plan._compiles_cudnn", lambda device: False)
    words = ["--config=modernbert:tiny", "--config.model.layers=1", "--topology=h100-1"]
    assert plan(capsys, *words)[0]["kernel"] == "plain"
    assert main(["plan", *words, "--config.execution.kernel=stock"]) == 2
