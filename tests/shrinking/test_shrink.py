"""`shrink` from the command to the export, on small random teachers."""

import dataclasses
import json

import jax
import numpy as np
import pytest

import structxl_jax as sx
from structxl_jax.config.keys import flatten
from structxl_jax.config.schema import ModelConfig, TaskConfig
from structxl_jax.data.labelled.examples import Head
from structxl_jax.errors import InputError, StoppedBySignal
from structxl_jax.interop import student as students
from structxl_jax.interop.export import export
from structxl_jax.interop.load import load_model
from structxl_jax.interop.model import History, LoadedModel
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.pretraining import PretrainingModel
from structxl_jax.models.streams import Rows
from structxl_jax.tasks.embedder import DenseLayer, Embedder
from structxl_jax.tasks.registry import task_for
from structxl_jax.training import loop
from structxl_jax.training.runs.run import Run
from tests.finetuning import small
from tests.interop.folders import assert_same_bits, command, refusal, write_numbered_store
from tests.models.oracles import random_params
from tests.text.vocabularies import numbered_tokenizer

USED_PIECES = 16
QUICK = {"train.steps": 120, "train.eval_every": 0, "data.buckets": 1, "execution.devices": 1}
QUICK |= {"optimizer.learning_rate": 1e-2, "data.length": 16}
TOKENS = [[2, *row, 3] for row in np.random.default_rng(1).integers(6, USED_PIECES, (50, 5))]
HEADS = {
    "classes": Head("classification", ("a", "b", "c")),
    "tags": Head("tags", ("O", "B-X", "I-X")),
    "span": Head("span"),
    "number": Head("regression", ("score",)),
}


def write_teacher(folder, job, backbone="absolute"):
    config = ModelConfig(backbone, 2, 16, 2, 32)
    params = dict(random_params(PretrainingModel(config, small.PIECES, 0), deviation=0.3))
    fields = {}
    if job != "cloze":
        del params["token_head"]
    if head := HEADS.get(job):
        task = dataclasses.replace(task_for(TaskConfig(), head), model=config, vocab_size=small.PIECES)
        shapes, random = jax.eval_shape(task.init_params, jax.random.key(0)), np.random.default_rng(0)
        drawn = jax.tree.map(lambda x: random.normal(0, 0.5 * (x.ndim > 1), x.shape).astype("f4"), shapes)
        params = dict(drawn) | params
        if job == "classes":  # so that no class wins on every text
            rows = Rows(np.array(TOKENS), np.zeros_like(TOKENS), np.ones_like(TOKENS, bool))
            params["classifier"]["bias"] -= np.asarray(
                task.network.apply({"params": params}, rows, Dropout.off())
            ).mean(axis=0)
        named = {"architectures": ["Bert" + task.architecture]} if task.architecture else {}
        fields["source_config"] = named | task.transformers_config(head)
    if job == "vectors":
        dense = DenseLayer({"linear.weight": np.eye(8, 16, dtype="f4")}, "Tanh")
        prompts = {"prompts": {"query": "w40 "}}
        fields["embedder"] = Embedder(("cls",), dense=(dense,), normalize=True, length=16, settings=prompts)
    export(LoadedModel("random", config, numbered_tokenizer(small.PIECES), params, **fields), folder)
    return folder


def texts(count, seed=0):
    numbers = np.random.default_rng(seed).integers(6, USED_PIECES, (count, 5))
    return [" ".join(f"w{number}" for number in text) for text in numbers]


@pytest.fixture(scope="module")
def text_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("texts") / "texts.txt"
    file.write_text("\n".join(texts(1000)))
    return file


def first_agreement(run):
    return small.read_lines(run / "metrics.jsonl")[0]["heldout_agreement"]


@pytest.mark.parametrize(
    ("job", "backbone"),
    [
        ("vectors", "absolute"),
        ("tags", "absolute"),
        ("span", "absolute"),
        ("number", "absolute"),
        ("cloze", "rotary"),
        ("cloze", "relative"),
    ],
)
def test_a_student_learns_its_teachers_job_and_exports_as_the_same_class(job, backbone, text_file, tmp_path):
    teacher, run = write_teacher(tmp_path / "teacher", job, backbone), tmp_path / "run"
    result = sx.shrink(teacher, text_file, run, overrides=QUICK)
    assert (result["layers"], result["teacher_layers"], result["heldout_texts"]) == (1, 2, 99)
    assert result["parameters"] < result["teacher_parameters"]
    assert 100 - result["agreement"] < 0.7 * (100 - first_agreement(run))
    written = sx.export(run, tmp_path / "export")
    assert [written["architecture"]] == json.loads((teacher / "config.json").read_text())["architectures"]
    student = load_model(tmp_path / "export")
    assert (student.config.layers, student.step, student.embedder) == (1, 120, load_model(teacher).embedder)
    assert student.shrinking.agreement == result["agreement"]


def test_the_agreement_is_what_predict_gives_on_other_texts(text_file, tmp_path, capsys):
    teacher, run = write_teacher(tmp_path / "teacher", "classes"), tmp_path / "run"
    flags = [f"--config.{key}={value}" for key, value in QUICK.items()]
    code, result, err = command(
        capsys, "shrink", "--model", teacher, "--data", text_file, "--workdir", run, *flags
    )
    assert code == 0 and f"{result['agreement']:.1f}% of the texts get the teacher's class" in err
    theirs, ours = (
        [each["prediction"] for each in sx.load(m).predict([{"text": text} for text in texts(400, 1)])]
        for m in (teacher, run)
    )
    assert len(set(theirs)) > 1
    assert abs(100 * np.mean(np.equal(theirs, ours)) - result["agreement"]) < 10
    assert result["agreement"] > first_agreement(run) + 10
    sx.report(run, tmp_path / "page.html")
    assert "Agreement with the teacher" in (tmp_path / "page.html").read_text()


def test_a_stopped_run_resumes_to_the_same_weights_and_only_with_its_teacher(
    text_file, tmp_path, monkeypatch
):
    teacher, keys = write_teacher(tmp_path / "teacher", "classes"), QUICK | {"train.steps": 6}
    sx.shrink(teacher, text_file, tmp_path / "whole", overrides=keys)
    with monkeypatch.context() as patch:
        patch.setattr(loop._Loop, "_requests", lambda self: loop.Requests(stop=self.step == 1))
        with pytest.raises(StoppedBySignal):
            sx.shrink(teacher, text_file, tmp_path / "parts", overrides=keys)
    for other, trims in [(write_teacher(tmp_path / "other", "tags"), False), (teacher, True)]:
        with pytest.raises(InputError, match=r"holds another run: it shrinks .*teacher .* without --trim"):
            sx.shrink(other, text_file, tmp_path / "parts", trim_vocabulary=trims)
    sx.shrink(teacher, text_file, tmp_path / "parts", overrides={"execution.devices": 1})
    assert_same_bits(*(flatten(Run(tmp_path / name).params(6)[1]) for name in ("parts", "whole")))


def test_trimming_alone_keeps_the_layers_the_prompts_and_the_vectors(text_file, tmp_path, caplog):
    caplog.set_level("INFO", "structxl_jax")
    teacher, run = write_teacher(tmp_path / "teacher", "vectors"), tmp_path / "run"
    result = sx.shrink(teacher, text_file, run, trim_vocabulary=True, overrides={"execution.devices": 1})
    assert (result["pieces"], result["layers"], result["step"]) == (USED_PIECES + 1, 2, 0)
    assert (result["agreement"], result["speedup"], result["heldout_texts"]) == (None, None, 0)
    assert caplog.text.count("Read 1,000 examples") == 1
    before, after = (sx.load(model).embed(texts(4), prompt="query") for model in (teacher, run))
    np.testing.assert_array_equal(after, before)


def test_a_student_of_a_run_reads_examples_as_that_did_and_claims_none_of_its_scores(tmp_path, capsys):
    data = small.write_lines(tmp_path / "data.jsonl", small.records("labels"))
    tuned, run = tmp_path / "tuned", tmp_path / "run"
    keys = small.QUICK | {"train.steps": 2, "task.target": "labels", "optimizer.frozen_layers": 1}
    keys["task.threshold"] = 0.4
    sx.finetune(
        "classify",
        data,
        small.write_pretrained(tmp_path / "model", "absolute", 2),
        tuned,
        dev=data,
        overrides=keys,
    )
    sx.shrink(
        tuned,
        write_numbered_store(tmp_path / "store", small.PIECES),
        run,
        overrides=QUICK | {"train.steps": 1},
    )
    sx.export(run, tmp_path / "export")
    teacher = load_model(tuned)
    for student in map(load_model, (run, tmp_path / "export")):
        assert student.history.heldout == {} and student.history.config["task"]["threshold"] == 0.4
        assert (student.history.head, student.example_hashes) == (
            teacher.history.head,
            teacher.example_hashes,
        )
    assert sx.evaluate("classify", data, run)["step"] == 1
    card = (tmp_path / "export/README.md").read_text()
    assert "shrunk from `tuned`" in card and "Dev set" not in card and str(tmp_path) not in card


def test_the_card_sets_the_student_beside_its_teacher_without_the_layer_that_averages(text_file, tmp_path):
    data = small.write_lines(tmp_path / "data.jsonl", small.records("classes"))
    model, keys = small.write_pretrained(tmp_path / "model", "absolute", 2), {"train.steps": 1}
    sx.finetune("classify", data, model, tmp_path / "tuned", dev=data, overrides=keys)
    result = sx.shrink(tmp_path / "tuned", text_file, tmp_path / "run", overrides=QUICK | keys)
    sx.export(tmp_path / "run", tmp_path / "export")
    card = (tmp_path / "export/README.md").read_text()
    assert "| Layers, width, heads | 2," in card
    assert f"| 1 layer and {small.PIECES} pieces: {result['parameters']:,} parameters. Neither" in card


def test_a_threshold_that_was_fitted_goes_to_the_student():
    history = History(9, {"data": {"length": 8}}, [], {"threshold": 0.3, "f1": 80.0})
    student = LoadedModel("s", ModelConfig(), numbered_tokenizer(9), {}, history=history)
    assert students.inheritance(student)["history"]["heldout"] == {"threshold": 0.3}


def test_the_kept_layers_are_evenly_spaced_and_keep_their_reach():
    layers = {"norm_scale": np.arange(22)}
    params = {"encoder": {"layers": layers, "token_embedding": np.zeros((9, 768))}}
    teacher = LoadedModel("t", ModelConfig("rotary", 22), numbered_tokenizer(9), params)
    student = students.with_layers(teacher, 5)
    assert student.params["encoder"]["layers"]["norm_scale"].tolist() == [0, 5, 10, 15, 21]
    assert student.config.layer_letters == "GLLGG"


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--config.model.layers=2", "has 2. Give fewer, or keep them all with --trim-vocabulary."),
        ("--config.model.width=8", "model.heads"),
        ("--config.model.dropout=0.2", "a student differs only in model.layers"),
        ("--config.data.length=600", "exceeds the model's 512 positions"),
        ("--config.seed=0", "has 3 distinct texts. Give at least 20"),
    ],
)
def test_wrong_input_is_refused_before_anything_is_written(flag, expected, tmp_path, capsys):
    (file := tmp_path / "few.txt").write_text("\n".join(["w6 w7", "W6  w7", "w8", "w9"] * 10))
    words = ["--model", write_teacher(tmp_path / "teacher", "classes"), "--workdir", tmp_path / "run", flag]
    assert expected in refusal(capsys, "shrink", "--data", file, *words)
    assert not (tmp_path / "run").exists()
