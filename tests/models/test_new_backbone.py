"""A backbone that the package has never heard of needs one entry of the registry."""

import json

import jax.numpy as jnp

import structxl_jax
from structxl_jax.config.backbones import BACKBONES, Backbone
from structxl_jax.models.backbones.network import Cost, Network
from structxl_jax.models.functional import dense
from tests.finetuning import small
from tests.interop.folders import command, refusal, write_numbered_store


class Averaging(Network):
    """Each layer adds a projection of the mean of what a query may see."""

    def shapes(self):
        return {"place_embedding": (self.config.max_positions, self.config.width)}

    def layer_shapes(self):
        return {"mixing_kernel": (self.config.width, self.config.width)}

    def embed(self, weights, rows, targets, dropout):
        return (
            weights["token_embedding"][rows.token_BL] + weights["place_embedding"][: rows.token_BL.shape[1]]
        )

    def layers(self, weights, rows, memory_length, dropout):
        def layer(layer_weights, hidden_BQD, blocks, content_BLD, memory_BMD, dropout):
            seen_BQK = blocks[0].visible_BQK
            mean_BQD = seen_BQK @ content_BLD / jnp.maximum(seen_BQK.sum(axis=2, keepdims=True), 1)
            return hidden_BQD + dense(mean_BQD, layer_weights["mixing_kernel"])

        return [layer]

    def cost(self):
        return Cost(per_query=self.config.width**2, per_score=self.config.width)


def test_a_toy_backbone_pretrains_fine_tunes_and_embeds(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(BACKBONES, "averaging", Backbone(f"{__name__}:Averaging", ("bert",)))
    store, run, tuned = (
        write_numbered_store(tmp_path / "store", small.PIECES),
        tmp_path / "run",
        tmp_path / "tuned",
    )
    keys = {"model.backbone": "averaging", "data.length": 24, "train.steps": 4, "execution.devices": 1}
    words = [
        "pretrain",
        "--config",
        "bert:tiny",
        *(f"--config.{k}={v}" for k, v in keys.items()),
        "--data",
        store,
    ]
    assert command(capsys, *words, "--workdir", run)[0] == 0
    assert json.loads((run / "run.json").read_text())["config"]["model"]["backbone"] == "averaging"
    assert structxl_jax.load(run).embed(["w7 w8"]).shape == (1, 128)

    data = small.write_lines(tmp_path / "data.jsonl", small.records("classes"))
    task = ["finetune", "--config", "classify", *small.flags(), "--data", data, "--dev", data]
    assert command(capsys, *task, "--init", run, "--workdir", tuned)[1]["accuracy"] == 100

    unable = [*words, "--config.objective.tokens=permutation", "--workdir", tmp_path / "other"]
    assert "needs the relative" in refusal(capsys, *unable)
    assert "no model with the averaging" in refusal(
        capsys, "export", "--model", run, "--out", tmp_path / "out"
    )
