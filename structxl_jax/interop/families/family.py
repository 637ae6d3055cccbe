"""A model family: how one `model_type`'s config keys and tensor names map to StructXL's.

Throughout, "ours" is StructXL's name and "theirs" is transformers'.
A shape is transformers', in the letters of the models package, with I for the inner width, W for twice
the width and S for segments. Each word is one axis of ours: "D HE" is [D, H, E] there, [D, H * E] here.
"""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from structxl_jax.config.schema import ModelConfig

LAYER = "{layer}"
EXTRA_PREFIX = "structxl."  # of the tensors that transformers has no class for, which go in a second file
SEQUENCES, CHOICES = "ForSequenceClassification", "ForMultipleChoice"
TWO_WAY_HEAD = "cls.seq_relationship"


# The first name of each activation is the one that is written.
ACTIVATIONS = {
    "gelu": ["gelu", "gelu_python"],
    "gelu_tanh": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_accurate", "gelu_python_tanh"],
    "relu": ["relu"],
}


class Slot(NamedTuple):
    """One parameter, and the tensor that holds it in a checkpoint."""

    ours: str  # a dotted path below the part's module
    theirs: str
    shape: str
    transposed: bool = False
    share: tuple[int, int] = (0, 1)  # in a fused tensor such as Wqkv: which of how many equal parts
    in_first_layer: str = ""  # the full name in layer 0, where that differs


class Part(NamedTuple):
    """One module of our parameter tree. A checkpoint has all of its tensors, or none."""

    module: str
    slots: list[Slot]
    copies: tuple[tuple[str, str], ...] = ()  # a tied tensor's second name, and its first
    only_in: tuple[str, ...] = ()  # the classes that have it, without their prefix; empty: any


@dataclass(frozen=True)
class Family:
    model_type: str
    class_prefix: str
    keys: Mapping[str, str]  # from a key of ModelConfig to its key in config.json
    defaults: Mapping[str, Any]  # what transformers assumes for a key that is absent
    fixed: Mapping[str, Any]  # any other value is an architecture that we do not have
    implied: Mapping[str, Any]  # the keys of ModelConfig that the type itself settles
    prefix: str  # of the encoder's tensors, in a model with a head
    roots: str  # a pattern for how the names below that prefix start
    parts: Sequence[Part]  # where several have the same module, the first that fits is used
    classes: Sequence[tuple[str, str]]  # the first of these tensors that a model has tells its class
    overruled: Mapping[str, Any] = field(default_factory=dict)  # what an export always sets
    # An export's `bos_token_id` and the like: from the role in that key to the field of SpecialIds.
    token_ids: Mapping[str, str] = field(default_factory=lambda: {"pad": "pad"})

    def read(self, theirs: Mapping[str, Any]) -> dict[str, Any]:
        """The keys of ModelConfig that must be computed from config.json, and not just renamed."""
        return {}

    def write(self, config: ModelConfig, trained: Mapping[str, Any]) -> dict[str, Any]:
        """The reverse of `read`. `trained` is the flattened config of the model's run, if it has one."""
        return {}

    def declared_class(self, theirs: Mapping[str, Any]) -> str | None:
        """The class in config.json's `architectures`, without the family's prefix."""
        names = [str(name) for name in theirs.get("architectures") or []]
        matching = [name for name in names if name.lower().startswith(self.class_prefix.lower())]
        return matching[0][len(self.class_prefix) :] if matching else None

    def class_with(self, tensors: Container[str], usual: str = "") -> str:
        """The class that has these tensors. `usual` decides where several classes have the same names."""
        if any(usual in part.only_in for part in self.parts):
            return usual
        return next((class_name for name, class_name in self.classes if name in tensors), "Model")

    def parts_of(self, class_name: str) -> list[Part]:
        return [part for part in self.parts if class_name in part.only_in or not part.only_in]

    def standard_name(self, name: str) -> str:
        """The name that today's transformers gives a tensor, whoever saved it."""
        name = re.sub(r"^(module\.|_orig_mod\.)*(head\.(?=cls\.|classifier\.))?", "", name)
        name = re.sub(rf"^({re.escape(self.prefix)}|encoder\.)?(?={self.roots})", self.prefix, name)
        return re.sub(r"(?<=LayerNorm\.)beta$", "bias", re.sub(r"(?<=LayerNorm\.)gamma$", "weight", name))


def dense(ours: str, theirs: str, outputs: str = "D", inputs: str = "D") -> list[Slot]:
    return [
        Slot(f"{ours}kernel", f"{theirs}.weight", f"{outputs} {inputs}", transposed=True),
        Slot(f"{ours}bias", f"{theirs}.bias", outputs),
    ]


def norm(ours: str, theirs: str) -> list[Slot]:
    return [
        Slot(f"{ours}norm_scale", f"{theirs}.weight", "D"),
        Slot(f"{ours}norm_bias", f"{theirs}.bias", "D"),
    ]


def embeddings(prefix: str) -> list[Slot]:
    return [
        Slot("token_embedding", f"{prefix}embeddings.word_embeddings.weight", "V D"),
        Slot("position_embedding", f"{prefix}embeddings.position_embeddings.weight", "L D"),
        *norm("", f"{prefix}embeddings.LayerNorm"),
    ]


def in_layers(theirs: str, slots: list[Slot]) -> list[Slot]:
    return [
        slot._replace(ours=f"layers.{slot.ours}", theirs=f"{theirs}.{LAYER}.{slot.theirs}") for slot in slots
    ]


def conditional_span(prefix: str) -> Part:
    return Part(
        "conditional_span",
        [
            *dense("start_", f"{prefix}start_logits.dense", outputs="1"),
            *dense("end_inner_", f"{prefix}end_logits.dense_0", inputs="W"),
            *norm("end_", f"{prefix}end_logits.LayerNorm"),
            *dense("end_", f"{prefix}end_logits.dense_1", outputs="1"),
            *dense("answer_inner_", f"{prefix}answer_class.dense_0", inputs="W"),
            *dense("answer_", f"{prefix}answer_class.dense_1", outputs="1")[:1],
        ],
    )


NEXT_SENTENCE_HEAD = Part("sentence_head", dense("", f"{EXTRA_PREFIX}next_sentence", outputs="2"))
THREE_WAY_HEAD = Part("sentence_head", dense("", f"{EXTRA_PREFIX}sentence_order", outputs="3"))
CLASSIFIER = Part("classifier", dense("", "classifier", outputs="C"))
INDEPENDENT_SPAN = Part("independent_span", dense("", "qa_outputs", outputs="2"))
TASK_HEADS = ("classifier", "independent_span", "conditional_span")


def extra_heads() -> list[Part]:
    """For a family that has no sentence head, nor XLNet's span head, in transformers."""
    return [NEXT_SENTENCE_HEAD, THREE_WAY_HEAD, conditional_span(EXTRA_PREFIX)]
