"""Fine-tuned runs as ONNX files, against `predict` and `embed`."""

import numpy as np
import pytest
import scipy.special

import structxl_jax as sx
from structxl_jax.config.schema import UnlabelledDataConfig
from structxl_jax.inference.unlabelled import texts_for
from structxl_jax.interop.load import load_model
from tests.finetuning.small import read_lines, write_lines
from tests.interop.folders import refusal
from tests.serving.cards import onnx_outputs


@pytest.fixture
def exported(overfitted, tmp_path):
    def export(task, backbone, int8=False):
        run, data = overfitted(task, backbone)
        report = sx.export(run, tmp_path / "out", onnx=True, int8=int8)["onnx"]
        assert report["files"]["onnx/model.onnx"]["unexplained"] < 1e-4
        return sx.load(run), read_lines(data), tmp_path / "out"

    return export


def test_a_classifier_of_pairs_gives_its_probabilities_and_in_int8_its_classes(exported):
    encoder, examples, out = exported("classes", "absolute", int8=True)
    expected = np.array([list(each["probabilities"].values()) for each in encoder.predict(examples)])
    pairs = [(example["sentence1"], example["sentence2"]) for example in examples]
    np.testing.assert_allclose(scipy.special.softmax(onnx_outputs(out, pairs)[0], 1), expected, atol=1e-4)

    logits, classes = onnx_outputs(out, pairs, "model_int8.onnx")
    assert classes == [example["label"] for example in examples]
    np.testing.assert_allclose(onnx_outputs(out, pairs[:1], "model_int8.onnx")[0], logits[:1], atol=1e-5)


def test_several_labels_keep_their_probabilities(exported):
    encoder, examples, out = exported("labels", "rotary", int8=True)
    expected = [list(each["probabilities"].values()) for each in encoder.predict(examples)]
    logits, chosen = onnx_outputs(out, [example["text"] for example in examples])
    assert list(map(sorted, chosen)) == [sorted(each["prediction"]) for each in encoder.predict(examples)]
    np.testing.assert_allclose(scipy.special.expit(logits), expected, atol=1e-4)


def test_a_regression_answers_in_the_users_units(exported):
    encoder, examples, out = exported("number", "absolute")
    numbers, _ = onnx_outputs(out, [example["text"] for example in examples])
    np.testing.assert_allclose(numbers[:, 0], [x["prediction"] for x in encoder.predict(examples)], rtol=1e-4)


def test_an_xlnet_ranker_scores_alike_on_whichever_side_it_is_padded(exported):
    encoder, examples, out = exported("rank", "relative")
    examples = [
        example | {"candidate": example["candidate"][4 * n :]} for n, example in enumerate(examples[:8])
    ]
    expected = [each["prediction"] for each in encoder.predict(examples)]
    pairs = [(example["query"], example["candidate"]) for example in examples]
    for pads_left in (False, True):
        np.testing.assert_allclose(
            onnx_outputs(out, pairs, pads_left=pads_left)[0][:, 0], expected, atol=1e-4
        )


@pytest.mark.parametrize("backbone", ["absolute", pytest.param("relative", marks=pytest.mark.full)])
def test_a_tagger_gives_each_token_its_tag(exported, backbone):
    encoder, examples, out = exported("tags", backbone)
    words = [example["tokens"][: 3 + n % 6] for n, example in enumerate(examples)]
    _, tagged = onnx_outputs(out, list(map(" ".join, words)), pads_left=backbone == "relative")
    for pairs, record in zip(tagged, encoder.predict([{"tokens": each} for each in words]), strict=True):
        assert [tag[2:] for _, tag in pairs] == [tag[2:] for tag in record["tags"]]


def test_an_embedder_gives_its_vectors(exported):
    encoder, examples, out = exported("pairs", "relative", int8=True)
    texts = [text for example in examples for text in example.values()]
    np.testing.assert_allclose(onnx_outputs(out, texts, pads_left=True)[0], encoder.embed(texts), atol=1e-4)


def test_a_span_model_is_refused(overfitted, tmp_path, capsys):
    words = ["export", "--model", overfitted("span", "absolute")[0], "--out", tmp_path / "out", "--onnx"]
    assert "no ONNX form. Leave --onnx out" in refusal(capsys, *words)
    assert not list(tmp_path.iterdir())


def read_for(run, path):
    return list(texts_for(load_model(str(run)), [str(path)], UnlabelledDataConfig()))


@pytest.mark.parametrize("name", ["dev.txt", "dev.conll"])
def test_a_taggers_texts_are_the_sentences_of_its_files(overfitted, tmp_path, name):
    run, _ = overfitted("tags", "absolute")
    (tmp_path / name).write_text("w7 B-PER\nw30 O\n\nw31 O\nw15 B-LOC\nw32 O\n")
    assert read_for(run, tmp_path / name) == [("w7 w30",), ("w31 w15 w32",)]


def test_a_rankers_texts_are_pairs_in_its_order_or_else_single_ones(overfitted, tmp_path):
    run, _ = overfitted("rank", "relative")
    write_lines(tmp_path / "pairs.jsonl", [{"Sentence": "w7 w8", "Question": "w9"}])
    assert read_for(run, tmp_path / "pairs.jsonl") == [("w9", "w7 w8")]
    (tmp_path / "texts.txt").write_text("w7 w8\nw9\n")
    assert read_for(run, tmp_path / "texts.txt") == [("w7 w8",), ("w9",)]


def test_a_folder_of_tables_is_not_read_as_three_texts(overfitted, tmp_path):
    for split in ("train", "dev", "test"):
        write_lines(tmp_path / f"{split}.jsonl", [{"text": "w7"}, {"text": "w8"}])
    with pytest.raises(sx.InputError, match=r"Give a table itself, such as .*train\.jsonl"):
        read_for(overfitted("number", "absolute")[0], tmp_path)
