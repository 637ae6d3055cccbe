import jax
import numpy as np
import pytest

from structxl_jax.config.schema import ModelConfig
from structxl_jax.data.objectives.layout import NOT_TEXT
from structxl_jax.jobs.pretrain import build_task
from structxl_jax.models import tiled_attention
from structxl_jax.models.encoder import Compute, Encoder
from structxl_jax.models.streams import Rows
from structxl_jax.training.task import Noise
from tests.models.kernels import INTERPRETED
from tests.models.oracles import random_params
from tests.objectives.corpora import batches_of, config_of, laid_out, random_documents, store_of

PIECES = 60


@pytest.fixture(scope="module")
def sentences(tmp_path_factory):
    return store_of(
        tmp_path_factory.mktemp("packing"), random_documents(1000, sentences=(1, 2), words=(8, 40))
    )


@pytest.mark.parametrize("recipe", ["bert", "structbert", "modernbert", "structxl2"])
def test_one_sentence_documents_leave_little_padding_and_stay_apart(sentences, recipe):
    config = config_of(recipe, data__length=128, train__batch_size=64)
    batch, layout, _ = laid_out(batches_of(sentences, config), 3)
    assert batch.present_BL.mean() > 0.95
    for place_L, document_L, relation in zip(
        layout.place_BL, batch.document_BL, layout.relation_B, strict=True
    ):
        assert document_L.max() > 1
        for number in range(int(relation >= 0), document_L.max() + 1):  # a pair may span two
            places = place_L[(document_L == number) & (place_L != NOT_TEXT)]
            assert sentences.train.document_at(places[0]) == sentences.train.document_at(places[-1])


@pytest.mark.parametrize(
    ("backbone", "shape", "kernel"),
    [
        ("absolute", {}, None),
        ("relative", {}, None),
        ("rotary", {"layer_pattern": "GL", "local_reach": 8}, None),
        *(("rotary", {"layer_pattern": "GL", "local_reach": 8}, kernel) for kernel in INTERPRETED),
    ],
)
def test_a_packed_document_has_the_states_that_it_has_alone(patch_model, backbone, shape, kernel):
    patch_model(tiled_attention, "_MOST_SCORES", 2**12)
    config = ModelConfig(backbone, layers=2, width=32, heads=2, inner_width=8, **shape)
    encoder = Encoder(config, PIECES, Compute(kernel=INTERPRETED.get(kernel)))
    token_L, document_L = (
        np.random.default_rng(0).integers(PIECES, size=140),
        np.repeat([0, 1, 2], [50, 30, 60]),
    )
    token_BL = np.stack([token_L, np.roll(token_L, -50)])
    present_BL = np.arange(140) < np.array([[140], [30]])
    rows = Rows(token_BL, 0 * token_BL, present_BL, document_BL=np.stack([document_L, 0 * document_L]))
    packed, alone = jax.jit(encoder.apply)(
        {"params": random_params(encoder, deviation=0.3)}, rows
    ).content_BRD
    np.testing.assert_allclose(packed[50:80], alone[:30], atol=1e-4)


def test_the_loss_of_a_packed_row_does_not_read_another_document(sentences):
    config = config_of("structxl2", data__length=64)
    task, batch = (
        build_task(config, np.zeros(PIECES, np.float32), "cpu"),
        batches_of(sentences, config)(0, np.arange(8)),
    )
    is_first_BP = np.take_along_axis(batch.document_BL, batch.targets.position_BP, axis=1) == 0
    batch = batch._replace(targets=batch.targets._replace(weight_BP=batch.targets.weight_BP * is_first_BP))
    params, noise = random_params(task.model, deviation=0.3), Noise(np.uint32(0), np.arange(8))

    def loss_without(document):
        changed = batch._replace(token_BL=np.where(batch.document_BL == document, 7, batch.token_BL))
        return measure(params, task.init_carry(8), changed, noise)[0]

    measure = jax.jit(task.measure)
    assert (
        jax.tree.leaves(loss_without(1))
        == jax.tree.leaves(loss_without(-1))
        != jax.tree.leaves(loss_without(0))
    )
