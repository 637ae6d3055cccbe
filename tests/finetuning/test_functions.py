"""The commands as Python functions, on data in memory."""

import logging
import signal

import pytest

import structxl_jax
from structxl_jax.data.demo_corpus import demo_documents
from tests.finetuning.small import CONFIGS, QUICK, TASK_FLAGS, flags, read_lines, records, write_lines
from tests.interop.folders import command


def settings_of_the_process():
    loggers = logging.root, logging.getLogger("structxl_jax")
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return handlers, [(logger.level, logger.propagate, list(logger.handlers)) for logger in loggers]


@pytest.mark.full
def test_all_five_run_in_one_process_and_leave_it_as_it_was(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.root, "handlers", [])
    before, texts = settings_of_the_process(), [text[:1500] for text in demo_documents()][:100]
    assert structxl_jax.prepare(texts=iter(texts), out="store", vocab_size=500, workers=1)["documents"] == 100
    small = {"model.width": 16, "model.layers": 1, "train.steps": 1, "heldout.windows": 8}
    structxl_jax.pretrain("bert:tiny", "store", "run", overrides=small | {"execution.devices": 1})
    table = {"text": ["good", "bad"] * 4, "label": [1, 0] * 4}
    keys = QUICK | {"train.steps": 2}
    tuned = structxl_jax.finetune("classify", table, "run", "tuned", dev=table, overrides=keys)
    structxl_jax.export("tuned", "export")
    assert structxl_jax.evaluate("classify", table, "export")["accuracy"] == tuned["accuracy"]
    assert "step 0/2  compiling" in capsys.readouterr().err
    assert settings_of_the_process() == before


@pytest.mark.full
@pytest.mark.parametrize("task", ["tags", "labels"])
def test_a_sweep_under_pmap_trains_as_a_run_on_one_device_does(task, pretrained, tmp_path, capsys):
    data = write_lines(tmp_path / "data.jsonl", records(task))
    given = ["--config", CONFIGS[task], "--data", data, "--dev", data, "--init", pretrained("rotary")]
    given += [*TASK_FLAGS.get(task, []), *flags(train__steps=0, train__epochs=1)]
    assert command(capsys, "finetune", *given, "--workdir", tmp_path / "run")[0] == 0
    given += ["--config.execution.strategy=pmap", "--config.execution.devices=2", "--config.sweep.seeds=1"]
    assert command(capsys, "sweep", *given, "--workdir", tmp_path / "sweep")[0] == 0
    (swept,) = (tmp_path / "sweep").glob("*/metrics.jsonl")
    alone = read_lines(tmp_path / "run/metrics.jsonl")
    assert read_lines(swept)[-1]["loss"] == pytest.approx(alone[-1]["loss"], rel=1e-4)
