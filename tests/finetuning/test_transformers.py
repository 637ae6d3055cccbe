"""transformers as the oracle for fine-tuned models."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import structxl_jax
from tests.finetuning.small import BACKBONES, records, write_lines
from tests.interop.folders import command
from tests.interop.oracles import import_peers

pytestmark = pytest.mark.full


def exported(run, folder, capsys, auto_class):
    _, transformers = import_peers()
    assert command(capsys, "export", "--model", run, "--out", folder)[0] == 0
    model, loading = getattr(transformers, auto_class).from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values())
    assert model.config.architectures == [type(model).__name__] or "Answering" in auto_class
    return model.requires_grad_(False), transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(
    ("task", "backbone"),
    [*(("classes", backbone) for backbone in BACKBONES), ("number", "absolute"), ("rank", "relative")],
)
def test_an_exported_classifier_gives_our_predictions(task, backbone, overfitted, tmp_path, capsys):
    run, asked = overfitted(task, backbone)[0], records(task)
    model, tokenizer = exported(run, tmp_path / "out", capsys, "AutoModelForSequenceClassification")
    columns = list(asked[0])[:-1]
    texts = [[record[column] for record in asked] for column in columns]
    logits = model(
        **tokenizer(*texts, padding=True, truncation=True, max_length=24, return_tensors="pt")
    ).logits
    ours = structxl_jax.load(run).predict(asked)
    if task == "classes":
        assert [model.config.id2label[n] for n in logits.argmax(1).tolist()] == [
            record["prediction"] for record in ours
        ]
        np.testing.assert_allclose(
            [list(record["probabilities"].values()) for record in ours], logits.softmax(1), atol=1e-4
        )
    else:
        np.testing.assert_allclose(
            [record["prediction"] for record in ours], logits[:, 0], rtol=1e-4, atol=1e-4
        )


@pytest.mark.parametrize("backbone", BACKBONES)
def test_an_exported_chooser_gives_our_predictions(backbone, overfitted, tmp_path, capsys):
    run = overfitted("choice", backbone)[0]
    model, tokenizer = exported(run, tmp_path / "out", capsys, "AutoModelForMultipleChoice")
    for record, ours in zip(
        records("choice"), structxl_jax.load(run).predict(records("choice")), strict=True
    ):
        question = record["question"] if "_" in record["question"] else record["question"] + " _"
        inputs = tokenizer(
            [record["article"]] * 4,
            [question.replace("_", o) for o in record["options"]],
            return_tensors="pt",
        )
        logits = model(**{name: value[None] for name, value in inputs.items()}).logits[0]
        np.testing.assert_allclose(
            np.log(list(ours["probabilities"].values())), logits.log_softmax(0), atol=1e-3
        )


def test_an_exported_bert_reader_gives_our_answers(overfitted, tmp_path, capsys):
    run, asked = overfitted("span", "absolute")[0], records("span")[1:]
    model, tokenizer = exported(run, tmp_path / "out", capsys, "AutoModelForQuestionAnswering")
    for record, ours in zip(asked, structxl_jax.load(run).predict(asked), strict=True):
        inputs = tokenizer(record["question"], record["context"], return_tensors="pt")
        outputs = model(**inputs)
        score, span = best_span(outputs.start_logits[0], outputs.end_logits[0], inputs, 0, record["context"])
        no_answer = float(outputs.start_logits[0, 0] + outputs.end_logits[0, 0]) - score
        assert (ours["span"], ours["no_answer_score"]) == (span, pytest.approx(no_answer, abs=1e-3))


def test_an_exported_xlnet_reader_gives_our_answers(overfitted, tmp_path, capsys):
    torch, _ = import_peers()
    run, asked = overfitted("span", "relative")[0], records("span")[1:]
    model, tokenizer = exported(run, tmp_path / "out", capsys, "XLNetForQuestionAnswering")
    for record, ours in zip(asked, structxl_jax.load(run).predict(asked), strict=True):
        inputs = tokenizer(record["context"], record["question"], return_tensors="pt")
        hidden = torch.tensor([[float(part != 0) for part in inputs.sequence_ids()[:-1]] + [0.0]])
        outputs = model(**inputs, p_mask=hidden)
        assert ours["no_answer_score"] == pytest.approx(float(outputs.cls_logits[0]), abs=1e-3)
        if record["answers"]:
            start, end = int(outputs.start_top_index[0, 0]), int(outputs.end_top_index[0, 0])
            assert (ours["start"], ours["end"]) == (
                inputs.token_to_chars(start)[0],
                inputs.token_to_chars(end)[1],
            )
            both = (
                outputs.start_top_log_probs[0, 0] * outputs.end_top_log_probs[0, 0]
            )  # probabilities, in fact
            assert ours["score"] == pytest.approx(float(both.log()), abs=1e-3)


def best_span(start_logits, end_logits, inputs, row, passage):
    inside = [place for place, part in enumerate(inputs.sequence_ids(row)) if part == 1]
    starts, ends = start_logits.tolist(), end_logits.tolist()
    score, start, end = max(
        (starts[s] + ends[e], s, e) for s in inside for e in range(s, min(s + 30, inside[-1] + 1))
    )
    return score, passage[inputs.token_to_chars(row, start)[0] : inputs.token_to_chars(row, end)[1]]


DISTILBERT = "distilbert/distilbert-base-cased-distilled-squad"
# What `transformers_spans` gave for each question, since computing them all takes 100 s. To write it again:
# python -m tests.finetuning.test_transformers
STORED_SPANS = Path(__file__).with_name("squad_spans.json")


def squad_questions(public_data):
    articles = json.loads((public_data / "squad/dev-v1.1.json").read_text())["data"]
    every = [q | {"context": p["context"]} for a in articles for p in a["paragraphs"] for q in p["qas"]]
    asked = every[5::37] + [record for record in every if len(record["context"]) > 2200][::4]
    return list({record["id"]: record for record in asked}.values())


def transformers_spans(asked):
    """For each question: its count of windows, and where its answer first occurs in the passage."""
    torch, transformers = import_peers()
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(DISTILBERT).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(DISTILBERT)
    cut = {"truncation": "only_second", "max_length": 384, "return_overflowing_tokens": True}
    for record in asked:
        question, passage = record["question"], record["context"]
        overlap = 384 - 3 - len(tokenizer.tokenize(question)) - 128  # what transformers calls the stride
        inputs, spans = tokenizer(question, passage, stride=overlap, **cut), []
        for row, ids in enumerate(inputs["input_ids"]):  # one at a time, so that none is padded
            outputs = model(torch.tensor([ids]))
            spans.append(best_span(outputs.start_logits[0], outputs.end_logits[0], inputs, row, passage))
        _, answer = max(spans)
        yield [len(spans), passage.index(answer), passage.index(answer) + len(answer)]


@pytest.mark.optimized
def test_real_weights_score_as_in_transformers(public_data, tmp_path, capsys):
    asked, spans = squad_questions(public_data), json.loads(STORED_SPANS.read_text())
    assert list(transformers_spans(asked[::-30])) == spans[::-30]
    theirs = {
        record["id"]: record["context"][start:end]
        for record, (_, start, end) in zip(asked, spans, strict=True)
    }
    (tmp_path / "theirs.json").write_text(json.dumps(theirs))

    data, out = write_lines(tmp_path / "dev.jsonl", asked), tmp_path / "ours.json"
    # With few rows a batch, the set is long enough to get the lengths between powers of two, and pads less.
    on_one = ["--config.execution.devices=1", "--config.train.batch_size=4"]
    assert command(capsys, "predict", "--model", DISTILBERT, "--data", data, "--out", out, *on_one)[0] == 0
    evaluate = ["evaluate", "--config", "squad:v1.1", "--data", data, "--predictions"]
    ours_f1, their_f1 = (
        command(capsys, *evaluate, file)[1]["f1"] for file in (out, tmp_path / "theirs.json")
    )
    ours, long_ones = json.loads(out.read_text()), sum(windows > 1 for windows, *_ in spans)
    same = sum(ours[key] == answer for key, answer in theirs.items())
    print(
        f"{len(asked)} questions, {long_ones} long, {same} answers equal: F1 {ours_f1:.2f} and {their_f1:.2f}"
    )
    assert len(asked) >= 300 and long_ones >= 10 and their_f1 > 80
    assert ours == theirs
    assert ours_f1 == pytest.approx(their_f1, abs=0.5)


if __name__ == "__main__":
    every_span = list(transformers_spans(squad_questions(Path(os.environ["STRUCTXL_DATA"]))))
    STORED_SPANS.write_text(json.dumps(every_span, separators=(",", ":")) + "\n")
