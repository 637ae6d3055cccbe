"""Logits and gradients against transformers, with the same random weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from structxl_jax.config.schema import ModelConfig
from structxl_jax.models.encoder import Compute
from structxl_jax.models.pretraining import PretrainingModel
from structxl_jax.models.streams import Memory, Rows
from tests.models.oracles import bert_names, random_params, xlnet_names

pytestmark = pytest.mark.full
BATCH, LENGTH, REUSE, MEMORY, VOCAB, TARGETS = 2, 16, 8, 12, 50, 5


def load_weights(torch, peer, named):
    parameters = dict(peer.named_parameters())
    assert parameters.keys() == named.keys()
    with torch.no_grad():
        for name, parameter in parameters.items():
            parameter.copy_(torch.tensor(np.asarray(named[name])))
    return peer.eval()


def assert_same_gradients(peer, named):
    for name, parameter in peer.named_parameters():
        np.testing.assert_allclose(named[name], parameter.grad, atol=1e-4, err_msg=name)
    assert min(np.abs(named[name]).max() for name in named if "key.bias" not in name) > 1e-3


def xlnet_window(random):
    targets = np.stack([np.sort(random.choice(LENGTH, TARGETS, replace=False)) for _ in range(BATCH)])
    ranks = np.zeros((BATCH, LENGTH), np.int32)
    for row in range(BATCH):
        ranks[row, targets[row]] = 1 + random.permutation(TARGETS)
    ranks[:, REUSE:] += 10
    segments = np.tile([0] * 11 + [1] * 4 + [2], (BATCH, 1))
    return random.integers(VOCAB, size=(BATCH, LENGTH)), segments, ranks, targets


@pytest.mark.parametrize(
    ("scan", "clamp", "backward"), [(False, 0, False), (True, 5, False), (False, 0, True)]
)
def test_xlnet_matches_over_three_windows(torch, transformers, scan, clamp, backward):
    config = ModelConfig(backbone="relative", layers=3, width=32, heads=4, clamp_distance=clamp)
    model = PretrainingModel(config, VOCAB, 0, Compute(scan_layers=scan))
    params, random = random_params(model), np.random.default_rng(0)
    peer_config = transformers.XLNetConfig(
        vocab_size=VOCAB, d_model=32, n_layer=3, n_head=4, d_inner=128, mem_len=MEMORY, reuse_len=REUSE
    )
    peer_config.update({"clamp_len": clamp or -1, "bi_data": backward})  # bi_data reverses the second row
    peer = load_weights(torch, transformers.XLNetLMHeadModel(peer_config), xlnet_names(params, 4))
    last_layer = []
    peer.transformer.layer[-1].register_forward_hook(lambda _, __, outputs: last_layer.append(outputs[0]))

    @jax.jit
    @lambda loss: jax.grad(loss, has_aux=True)
    def ours(params, memory, tokens, segments, ranks, targets, probe):
        rows = Rows(
            tokens, segments, tokens >= 0, ranks, jnp.array([False, True]) if backward else None, REUSE
        )
        read = jnp.tile(jnp.arange(LENGTH), (BATCH, 1))
        predictions = model.apply({"params": params}, rows, read_BR=read, target_BP=targets, memory=memory)
        return jnp.sum(predictions.token_BRV * probe), predictions

    memory, peer_memory = Memory.empty(config, BATCH, MEMORY, np.float32), None
    for _ in range(3):
        tokens, segments, ranks, targets = window = xlnet_window(random)
        probe = random.normal(0, 0.05, (BATCH, TARGETS + LENGTH, VOCAB)).astype(np.float32)
        gradients, predictions = ours(params, memory, *window, probe)
        is_target = (np.arange(LENGTH) == targets[:, :, None]).any(1)
        hidden = ranks[:, None, :] > (ranks - is_target)[:, :, None]  # transformers lets content see itself
        outputs = peer(
            torch.tensor(tokens),
            token_type_ids=torch.tensor(segments),
            perm_mask=torch.tensor(hidden).float(),
            target_mapping=torch.nn.functional.one_hot(torch.tensor(targets), LENGTH).float(),
            mems=peer_memory,
            use_mems=True,
        )
        logits = torch.cat([outputs.logits, peer.lm_loss(last_layer[-1].transpose(0, 1))], dim=1)
        peer.zero_grad()
        (logits * torch.tensor(probe)).sum().backward()
        np.testing.assert_allclose(predictions.token_BRV, logits.detach(), atol=1e-4)
        assert_same_gradients(peer, xlnet_names(gradients, 4))
        memory, peer_memory = predictions.memory, outputs.mems


def test_bert_matches_with_padding(torch, transformers):
    model = PretrainingModel(ModelConfig(layers=3, width=32, heads=4, max_positions=20), VOCAB, 2)
    params, random = random_params(model), np.random.default_rng(0)
    peer_config = transformers.BertConfig(
        vocab_size=VOCAB, hidden_size=32, num_hidden_layers=3, num_attention_heads=4, intermediate_size=128
    )
    peer_config.update({"max_position_embeddings": 20})
    peer = load_weights(torch, transformers.BertForPreTraining(peer_config), bert_names(params))
    tokens = random.integers(1, VOCAB, size=(BATCH, LENGTH))
    segments, present = np.tile([0] * 7 + [1] * 9, (BATCH, 1)), np.arange(LENGTH) < np.array([[LENGTH], [11]])
    read = np.array([[1, 5, 15], [2, 3, 10]])
    token_probe, sentence_probe = random.normal(0, 0.1, (BATCH, 3, VOCAB)), random.normal(size=(BATCH, 2))

    def loss(params):
        predictions = model.apply({"params": params}, Rows(tokens, segments, present), read_BR=read)
        return jnp.sum(predictions.token_BRV * token_probe) + jnp.sum(
            predictions.sentence_BC * sentence_probe
        ), predictions

    gradients, predictions = jax.jit(jax.grad(loss, has_aux=True))(params)
    outputs = peer(
        torch.tensor(tokens), attention_mask=torch.tensor(present), token_type_ids=torch.tensor(segments)
    )
    logits, sentence_logits = (
        outputs.prediction_logits[np.arange(BATCH)[:, None], read],
        outputs.seq_relationship_logits,
    )
    (
        (logits * torch.tensor(token_probe)).sum() + (sentence_logits * torch.tensor(sentence_probe)).sum()
    ).backward()
    np.testing.assert_allclose(predictions.token_BRV, logits.detach(), atol=1e-4)
    np.testing.assert_allclose(predictions.sentence_BC, sentence_logits.detach(), atol=1e-4)
    assert_same_gradients(peer, bert_names(gradients))
