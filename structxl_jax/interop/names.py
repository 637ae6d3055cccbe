"""Which tensor of transformers is which parameter of ours. A new head is a new `Part` here.

A shape is transformers', in the letters of the models package, with I for the inner width, W for twice
the width and S for segments. Each word is one axis of ours: "D HE" is [D, H, E] there, [D, H * E] here.
"""

import re
from typing import NamedTuple

LAYER = "{layer}"


class Slot(NamedTuple):
    ours: str  # a dotted path below the part's module
    theirs: str
    shape: str
    transposed: bool = False


class Part(NamedTuple):
    """One module of our parameter tree. A checkpoint has all of its tensors, or none."""

    module: str
    slots: list[Slot]
    copies: tuple[tuple[str, str], ...] = ()  # a tied tensor's second name, and its first


class Family(NamedTuple):
    model_type: str
    prefix: str  # of the encoder's tensors, in a model with a head
    roots: str  # a pattern for how the names below that prefix start
    parts: list[Part]
    classes: list[tuple[str, str]]  # the first of these tensors that a model has tells its class


# Tensors that transformers has no place for. An export keeps them in a file of their own.
ASIDE = "structxl."
TWO_WAY_HEAD = "cls.seq_relationship"
BUFFERS = ("bert.embeddings.position_ids", "bert.embeddings.token_type_ids")


def _dense(ours: str, theirs: str, outputs: str = "D", inputs: str = "D") -> list[Slot]:
    return [
        Slot(f"{ours}kernel", f"{theirs}.weight", f"{outputs} {inputs}", transposed=True),
        Slot(f"{ours}bias", f"{theirs}.bias", outputs),
    ]


def _norm(ours: str, theirs: str) -> list[Slot]:
    return [
        Slot(f"{ours}norm_scale", f"{theirs}.weight", "D"),
        Slot(f"{ours}norm_bias", f"{theirs}.bias", "D"),
    ]


def _in_layers(theirs: str, slots: list[Slot]) -> list[Slot]:
    return [
        slot._replace(ours=f"layers.{slot.ours}", theirs=f"{theirs}.{LAYER}.{slot.theirs}") for slot in slots
    ]


def _conditional_span(prefix: str) -> Part:
    return Part(
        "conditional_span",
        [
            *_dense("start_", f"{prefix}start_logits.dense", outputs="1"),
            *_dense("end_inner_", f"{prefix}end_logits.dense_0", inputs="W"),
            *_norm("end_", f"{prefix}end_logits.LayerNorm"),
            *_dense("end_", f"{prefix}end_logits.dense_1", outputs="1"),
            *_dense("answer_inner_", f"{prefix}answer_class.dense_0", inputs="W"),
            *_dense("answer_", f"{prefix}answer_class.dense_1", outputs="1")[:1],
        ],
    )


_BERT_LAYER = [
    *_dense("query_", "attention.self.query"),
    *_dense("key_", "attention.self.key"),
    *_dense("value_", "attention.self.value"),
    *_dense("output_", "attention.output.dense"),
    *_norm("attention_", "attention.output.LayerNorm"),
    *_dense("inner_", "intermediate.dense", outputs="I"),
    *_dense("outer_", "output.dense", inputs="I"),
    *_norm("outer_", "output.LayerNorm"),
]
_XLNET_LAYER = [
    Slot("query_kernel", "rel_attn.q", "D HE"),
    Slot("key_kernel", "rel_attn.k", "D HE"),
    Slot("value_kernel", "rel_attn.v", "D HE"),
    Slot("position_kernel", "rel_attn.r", "D HE"),
    Slot("output_kernel", "rel_attn.o", "D HE", transposed=True),
    Slot("content_bias", "rel_attn.r_w_bias", "H E"),
    Slot("position_bias", "rel_attn.r_r_bias", "H E"),
    Slot("segment_bias", "rel_attn.r_s_bias", "H E"),
    Slot("segment_embedding", "rel_attn.seg_embed", "2 H E"),
    *_norm("attention_", "rel_attn.layer_norm"),
    *_dense("inner_", "ff.layer_1", outputs="I"),
    *_dense("outer_", "ff.layer_2", inputs="I"),
    *_norm("outer_", "ff.layer_norm"),
]
_THREE_WAY_HEAD = Part("sentence_head", _dense("", f"{ASIDE}sentence_order", outputs="3"))
_INDEPENDENT_SPAN = Part("independent_span", _dense("", "qa_outputs", outputs="2"))
TASK_HEADS = ("classifier", "independent_span", "conditional_span")

BERT = Family(
    "bert",
    prefix="bert.",
    roots=r"embeddings\.|encoder\.layer\.|pooler\.",
    parts=[
        Part(
            "encoder",
            [
                Slot("token_embedding", "bert.embeddings.word_embeddings.weight", "V D"),
                Slot("position_embedding", "bert.embeddings.position_embeddings.weight", "L D"),
                Slot("segment_embedding", "bert.embeddings.token_type_embeddings.weight", "S D"),
                *_norm("", "bert.embeddings.LayerNorm"),
                *_in_layers("bert.encoder.layer", _BERT_LAYER),
            ],
        ),
        Part(
            "token_head",
            [
                *_dense("", "cls.predictions.transform.dense"),
                *_norm("", "cls.predictions.transform.LayerNorm"),
                Slot("output_bias", "cls.predictions.bias", "V"),
            ],
            copies=(
                ("cls.predictions.decoder.weight", "bert.embeddings.word_embeddings.weight"),
                ("cls.predictions.decoder.bias", "cls.predictions.bias"),
            ),
        ),
        Part("pooler", _dense("", "bert.pooler.dense")),
        Part("sentence_head", _dense("", TWO_WAY_HEAD, outputs="2")),
        _THREE_WAY_HEAD,
        Part("classifier", _dense("", "classifier", outputs="C")),
        _INDEPENDENT_SPAN,
        _conditional_span(ASIDE),
    ],
    classes=[
        ("classifier.weight", "BertForSequenceClassification"),
        ("qa_outputs.weight", "BertForQuestionAnswering"),
        (f"{TWO_WAY_HEAD}.weight", "BertForPreTraining"),
        ("cls.predictions.bias", "BertForMaskedLM"),
        ("bert.embeddings.word_embeddings.weight", "BertModel"),
    ],
)

XLNET = Family(
    "xlnet",
    prefix="transformer.",
    roots=r"word_embedding\.|mask_emb$|layer\.",
    parts=[
        Part(
            "encoder",
            [
                Slot("token_embedding", "transformer.word_embedding.weight", "V D"),
                Slot("query_embedding", "transformer.mask_emb", "11D"),
                *_in_layers("transformer.layer", _XLNET_LAYER),
            ],
        ),
        Part(
            "token_head",
            [Slot("output_bias", "lm_loss.bias", "V")],
            copies=(("lm_loss.weight", "transformer.word_embedding.weight"),),
        ),
        Part("pooler", _dense("", "sequence_summary.summary")),
        Part("sentence_head", _dense("", f"{ASIDE}next_sentence", outputs="2")),
        _THREE_WAY_HEAD,
        Part("classifier", _dense("", "logits_proj", outputs="C")),
        _INDEPENDENT_SPAN,
        _conditional_span(""),
    ],
    classes=[
        ("logits_proj.weight", "XLNetForSequenceClassification"),
        ("qa_outputs.weight", "XLNetForQuestionAnsweringSimple"),
        ("start_logits.dense.weight", "XLNetForQuestionAnswering"),
        ("lm_loss.bias", "XLNetLMHeadModel"),
        ("transformer.word_embedding.weight", "XLNetModel"),
    ],
)

FAMILIES = {"absolute": BERT, "relative": XLNET}


def standard_name(name: str, family: Family) -> str:
    """The name that today's transformers gives a tensor, whoever saved it."""
    name = re.sub(r"^(module\.|_orig_mod\.)*(head\.(?=cls\.|classifier\.))?", "", name)
    name = re.sub(rf"^({re.escape(family.prefix)}|encoder\.)?(?={family.roots})", family.prefix, name)
    return re.sub(r"(?<=LayerNorm\.)beta$", "bias", re.sub(r"(?<=LayerNorm\.)gamma$", "weight", name))
