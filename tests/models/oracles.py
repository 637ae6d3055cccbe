"""Random models of ours, and their weights under transformers' names, written independently of interop/."""

import jax
import numpy as np

from structxl_jax.models.streams import Rows


def random_params(model, seed=0, deviation=0.15):
    """Every weight random, biases and norms too, so that none can be left out unnoticed."""
    tokens = np.zeros((1, 4), np.int32)
    shapes = jax.eval_shape(model.init, jax.random.key(0), Rows(tokens, tokens, tokens == 0))["params"]
    return randomized(shapes, seed, deviation)


def randomized(shapes, seed=0, deviation=0.15):
    random = np.random.default_rng(seed)

    def draw(path, leaf):
        return (random.normal(0, deviation, leaf.shape) + path[-1].key.endswith("scale")).astype(np.float32)

    return jax.tree_util.tree_map_with_path(draw, shapes)


def xlnet_names(params, heads):
    encoder = params["encoder"]
    named = {
        "transformer.word_embedding.weight": encoder["token_embedding"],
        "transformer.mask_emb": encoder["query_embedding"][None, None],
        "lm_loss.bias": params["token_head"]["output_bias"],
    }
    for index, layer in enumerate(_layers(encoder)):
        width = len(layer["query_kernel"])
        kernels = {name[0]: layer[f"{name}_kernel"] for name in ("query", "key", "value")}
        kernels |= {"o": layer["output_kernel"].T, "r": layer["position_kernel"]}
        tensors = {f"rel_attn.{name}": kernel.reshape(width, heads, -1) for name, kernel in kernels.items()}
        tensors |= {
            "rel_attn.r_w_bias": layer["content_bias"],
            "rel_attn.r_r_bias": layer["position_bias"],
            "rel_attn.r_s_bias": layer["segment_bias"],
            "rel_attn.seg_embed": layer["segment_embedding"],
        }
        tensors |= _norm("rel_attn.layer_norm", layer, "attention_") | _norm("ff.layer_norm", layer, "outer_")
        tensors |= _dense("ff.layer_1", layer, "inner_") | _dense("ff.layer_2", layer, "outer_")
        named |= {f"transformer.layer.{index}.{name}": value for name, value in tensors.items()}
    return named


def bert_names(params):
    encoder, head = params["encoder"], params["token_head"]
    named = {
        "bert.embeddings.word_embeddings.weight": encoder["token_embedding"],
        "bert.embeddings.position_embeddings.weight": encoder["position_embedding"],
        "bert.embeddings.token_type_embeddings.weight": encoder["segment_embedding"],
        "cls.predictions.bias": head["output_bias"],
    }
    named |= _norm("bert.embeddings.LayerNorm", encoder) | _dense("bert.pooler.dense", params["pooler"])
    named |= _dense("cls.predictions.transform.dense", head) | _norm(
        "cls.predictions.transform.LayerNorm", head
    )
    named |= _dense("cls.seq_relationship", params["sentence_head"])
    for index, layer in enumerate(_layers(encoder)):
        tensors = _dense("attention.output.dense", layer, "output_") | _dense(
            "intermediate.dense", layer, "inner_"
        )
        tensors |= _dense("output.dense", layer, "outer_") | _norm("output.LayerNorm", layer, "outer_")
        tensors |= _norm("attention.output.LayerNorm", layer, "attention_")
        for name in ("query", "key", "value"):
            tensors |= _dense(f"attention.self.{name}", layer, f"{name}_")
        named |= {f"bert.encoder.layer.{index}.{name}": value for name, value in tensors.items()}
    return named


def _layers(encoder):
    stacked = encoder["layers"]
    return [
        {name: value[index] for name, value in stacked.items()} for index in range(len(stacked["key_kernel"]))
    ]


def _dense(name, weights, prefix=""):
    return {f"{name}.weight": weights[f"{prefix}kernel"].T, f"{name}.bias": weights[f"{prefix}bias"]}


def _norm(name, weights, prefix=""):
    return {f"{name}.weight": weights[f"{prefix}norm_scale"], f"{name}.bias": weights[f"{prefix}norm_bias"]}
