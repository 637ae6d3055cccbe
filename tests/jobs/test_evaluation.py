"""Which objectives `evaluate --config heldout` scores. test_initial_model.py checks its figures."""

import pytest

from structxl_jax.data.store_writer import write_store
from structxl_jax.inference.configs import heldout_config
from structxl_jax.interop.load import load_model
from tests.interop.folders import refusal, tensors, without, write_model, write_numbered_store


def test_a_released_model_is_scored_on_what_its_heads_can_predict(tmp_path):
    whole = heldout_config(load_model(write_model(tmp_path / "whole", "bert")), {})
    assert (whole.objective.sentence, whole.objective.word_order, whole.data.length) == ("next", False, 24)
    masked = write_model(tmp_path / "masked", "bert", without(tensors("bert"), "bert.pooler"))
    assert heldout_config(load_model(masked), {}).objective.sentence == "none"
    xlnet = heldout_config(load_model(write_model(tmp_path / "xlnet", "xlnet")), {"data.length": 32})
    assert (xlnet.objective.tokens, xlnet.data.reuse_length, xlnet.data.memory_length) == (
        "permutation",
        16,
        24,
    )


@pytest.mark.parametrize(
    ("dropped", "override", "expected"),
    [
        ("cls.predictions", "heldout.windows=4", "has no token head"),
        ("none", "objective.sentence=order", "has no head for that. Set it to next"),
        ("none", "model.layers=1", "model.layers has no part in an evaluation"),
        ("none", "heldout.window=4", "Did you mean heldout.windows"),
    ],
)
def test_an_evaluation_that_cannot_be_made_is_refused(tmp_path, capsys, dropped, override, expected):
    model = write_model(tmp_path / "model", "bert", without(tensors("bert"), dropped))
    words = ["evaluate", "--config", "heldout", "--data", write_numbered_store(tmp_path / "store")]
    assert expected in refusal(capsys, *words, "--model", model, f"--config.{override}")


def test_a_store_without_heldout_text_is_refused(tmp_path, capsys):
    model = write_model(tmp_path / "model", "bert")
    store = write_store(tmp_path / "store", load_model(model).tokenizer, [[[7, 8, 9]]]).path
    words = ["evaluate", "--config", "heldout", "--data", store, "--model", model]
    assert "has no held-out text" in refusal(capsys, *words)
