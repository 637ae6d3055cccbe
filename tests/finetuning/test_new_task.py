"""What can be added from outside the package: a task in one class, and batches made by code."""

import numpy as np

import structxl_jax
from structxl_jax.data.labelled.batches import TrainingBatches
from structxl_jax.data.labelled.benchmarks import BENCHMARKS, Benchmark
from structxl_jax.data.labelled.prediction_files import read_predictions
from structxl_jax.interop.load import load_model
from structxl_jax.models.pooling import EmbeddingModel, embed
from structxl_jax.tasks.embedder import Embedder, Role
from structxl_jax.tasks.embedding import collate_texts, text_features
from structxl_jax.tasks.registry import TASKS
from structxl_jax.tasks.sequence import SequenceTask
from tests.finetuning.small import flags, read_lines, records, write_lines
from tests.interop.folders import command


class Colour(SequenceTask):
    """Three numbers an example, from a list in a column of its own."""

    name, title, usual_labels = "colour", "colours", ("rgb",)

    def example(self, plain, record, label_column):
        return plain._replace(label=record.fields.get(label_column))

    def head_for(self, examples, training=True):
        return examples.head(self.name, ("red", "green", "blue"))

    def targets(self, examples):
        return [example.label for example in examples]

    def loss(self, logits_BC, target_BT):
        return ((logits_BC - target_BT) ** 2).sum(axis=1)

    def predictions(self, encoded, outputs):
        pairs = zip(encoded.examples, outputs, strict=True)
        return [
            {"id": example.id, "prediction": np.rint(output["logits"]).tolist()} for example, output in pairs
        ]

    def raw_scores(self, examples, predictions):
        is_right = [
            example.label == record["prediction"]
            for example, record in zip(examples, predictions, strict=True)
        ]
        return {"matched": np.mean(is_right)}, {}

    def score_file(self, name, examples):
        return self.score(examples.rows, [record.fields for record in read_predictions(name, examples)])


def test_a_task_from_outside_is_trained_scored_and_predicted(pretrained, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(TASKS, "colour", Colour)
    monkeypatch.setitem(BENCHMARKS, "paint", Benchmark("colour", ("matched",)))
    colours = [[n % 2, n // 2 % 2, n // 4] for n in range(8)]
    painted = [{"text": f"w{10 + n} w{30 + n}", "rgb": rgb} for n, rgb in enumerate(colours)]
    data, run, out = write_lines(tmp_path / "data.jsonl", painted), tmp_path / "run", tmp_path / "out.jsonl"
    task = ["--config", "classify", "--config.task.name=paint", "--data", data]

    start = ["--dev", data, "--init", pretrained("absolute"), "--workdir", run]
    assert command(capsys, "finetune", *task, *start, *flags())[1]["matched"] == 100
    assert read_lines(run / "metrics.jsonl")[0]["heldout_matched"] < 50
    assert command(capsys, "evaluate", *task, "--model", run)[1]["matched"] == 100
    command(capsys, "predict", "--model", run, "--data", data, "--out", out)
    assert [record["prediction"] for record in read_lines(out)] == colours
    assert command(capsys, "evaluate", *task, "--predictions", out)[1] == {"examples": 8, "matched": 100}
    assert structxl_jax.load(run).predict([{"text": "w13 w33"}])[0]["prediction"] == [1, 1, 0]


def test_unlabelled_texts_make_batches_that_embed_as_inference_does(pretrained):
    model, texts = load_model(pretrained("absolute")), [record["text"] for record in records("number")]
    features = text_features(texts, model.tokenizer, model.config, Embedder(), Role("", None), 24)
    batches = TrainingBatches(features, collate_texts, 16, 24, 1, seed=0)
    vectors = embed(EmbeddingModel(model.config, model.vocab_size), model.params, batches(0, np.arange(16)))
    expected = structxl_jax.load(pretrained("absolute")).embed(texts)[batches.members(0)]
    np.testing.assert_allclose(vectors[: len(texts)], expected, atol=1e-5)
