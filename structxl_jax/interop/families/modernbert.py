"""ModernBERT. Its config has an older and a newer spelling: both are read, and both are written."""

from collections.abc import Mapping
from typing import Any

from structxl_jax.config.schema import ModelConfig
from structxl_jax.errors import InputError
from structxl_jax.interop.families.family import (
    ACTIVATIONS,
    CHOICES,
    CLASSIFIER,
    EXTRA_PREFIX,
    SEQUENCES,
    Family,
    Part,
    Slot,
    dense,
    extra_heads,
    in_layers,
    norm,
)

_LAYER_TYPES = {"G": "full_attention", "L": "sliding_attention"}
_BASES = [("rotary_base", "global_rope_theta", "G"), ("local_rotary_base", "local_rope_theta", "L")]
_ANSWERS = "ForQuestionAnswering"
_LAYER = [
    Slot("query_kernel", "attn.Wqkv.weight", "D D", transposed=True, share=(0, 3)),
    Slot("key_kernel", "attn.Wqkv.weight", "D D", transposed=True, share=(1, 3)),
    Slot("value_kernel", "attn.Wqkv.weight", "D D", transposed=True, share=(2, 3)),
    Slot("output_kernel", "attn.Wo.weight", "D D", transposed=True),
    Slot("inner_kernel", "mlp.Wi.weight", "I D", transposed=True, share=(0, 2)),
    Slot("gate_kernel", "mlp.Wi.weight", "I D", transposed=True, share=(1, 2)),
    Slot("outer_kernel", "mlp.Wo.weight", "D I", transposed=True),
    Slot("attention_norm_scale", "attn_norm.weight", "D", in_first_layer="model.embeddings.norm.weight"),
    Slot("inner_norm_scale", "mlp_norm.weight", "D"),
]


class ModernBert(Family):
    def read(self, theirs: Mapping[str, Any]) -> dict[str, Any]:
        if theirs["classifier_activation"] != theirs["hidden_activation"]:
            raise InputError("classifier_activation is not hidden_activation")
        ours = {"layer_pattern": _pattern(theirs), "local_reach": theirs["local_attention"] // 2}
        for key, older, letter in _BASES:
            newer = (theirs.get("rope_parameters", {}).get(_LAYER_TYPES[letter]) or {}) | theirs.get(
                "rope_scaling", {}
            )
            if newer.get("rope_type", "default") != "default":
                raise InputError(f"its rotary positions are scaled by {newer['rope_type']}")
            ours[key] = newer.get("rope_theta", theirs[older])
        return ours

    def write(self, config: ModelConfig, trained: Mapping[str, Any]) -> dict[str, Any]:
        theirs: dict[str, Any] = {older: getattr(config, key) for key, older, _ in _BASES}
        theirs["rope_parameters"] = {
            _LAYER_TYPES[letter]: {"rope_type": "default", "rope_theta": theirs[older]}
            for _, older, letter in _BASES
        }
        if config.layer_pattern == _every(len(config.layer_pattern)):
            theirs["global_attn_every_n_layers"] = len(config.layer_pattern)
        return theirs | {
            "layer_types": [_LAYER_TYPES[letter] for letter in config.layer_letters],
            "local_attention": 2 * config.local_reach,
            "classifier_activation": ACTIVATIONS[config.activation][0],
            "attention_dropout": config.dropout,
            "mlp_dropout": config.dropout,
        }


def _every(period: int) -> str:
    return "G" + "L" * (period - 1)


def _pattern(theirs: Mapping[str, Any]) -> str:
    """The shortest pattern that repeats to give the layer types, so that the layers can be scanned."""
    usual = _every(theirs["global_attn_every_n_layers"])
    by_type = {name: letter for letter, name in _LAYER_TYPES.items()}
    letters = "".join(by_type[name] for name in theirs.get("layer_types", []))
    candidates = [usual, *(letters[:stop] for stop in range(1, len(letters) + 1))]
    return next(pattern for pattern in candidates if (pattern * len(letters)).startswith(letters))


def _head(theirs: str) -> list[Slot]:
    return [dense("", f"{theirs}.dense")[0], norm("", f"{theirs}.norm")[0]]


MODERNBERT = ModernBert(
    "modernbert",
    "ModernBert",
    keys={
        "layers": "num_hidden_layers",
        "width": "hidden_size",
        "heads": "num_attention_heads",
        "inner_width": "intermediate_size",
        "activation": "hidden_activation",
        "dropout": "embedding_dropout",
        "norm_epsilon": "norm_eps",
        "init_deviation": "initializer_range",
        "max_positions": "max_position_embeddings",
        "pooling": "classifier_pooling",
    },
    defaults={
        "vocab_size": 50368,
        "num_hidden_layers": 22,
        "intermediate_size": 1152,
        "max_position_embeddings": 8192,
        "norm_eps": 1e-5,
        "embedding_dropout": 0.0,
        "hidden_activation": "gelu",
        "classifier_activation": "gelu",
        "global_attn_every_n_layers": 3,
        "local_attention": 128,
        "global_rope_theta": 160_000.0,
        "local_rope_theta": 10_000.0,
    },
    fixed={
        "attention_bias": False,
        "mlp_bias": False,
        "norm_bias": False,
        "classifier_bias": False,
        "decoder_bias": True,
    },
    implied={"backbone": "rotary"},
    prefix="model.",
    roots=r"embeddings\.|layers\.|final_norm\.",
    parts=[
        Part(
            "encoder",
            [
                Slot("token_embedding", "model.embeddings.tok_embeddings.weight", "V D"),
                Slot("norm_scale", "model.final_norm.weight", "D"),
                *in_layers("model.layers", _LAYER),
            ],
        ),
        Part(
            "token_head",
            [*_head("head"), Slot("output_bias", "decoder.bias", "V")],
            copies=(("decoder.weight", "model.embeddings.tok_embeddings.weight"),),
            only_in=("ForMaskedLM",),
        ),
        Part("pooler", _head("head"), only_in=(SEQUENCES, CHOICES, _ANSWERS, "ForTokenClassification")),
        Part("pooler", _head(f"{EXTRA_PREFIX}pooler")),
        Part("independent_span", dense("", "classifier", outputs="2"), only_in=(_ANSWERS,)),
        CLASSIFIER,
        *extra_heads(),
    ],
    classes=[("classifier.weight", SEQUENCES), ("decoder.bias", "ForMaskedLM")],
    token_ids={"pad": "pad", "bos": "cls", "eos": "sep", "cls": "cls", "sep": "sep"},
)
