"""The registry of backbones. Other code asks an entry what it can do, and never what it is called.

Configs are checked without JAX, so a backbone's arithmetic stands apart, in models/backbones/.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Backbone:
    network: str  # its subclass of `Network`, as module:class
    recipes: tuple[str, ...]  # the shipped ones; its released models were trained by the first
    family: str = ""  # what it is exported as, when trained from scratch
    two_streams: bool = False
    memory: bool = False
    reversed_rows: bool = False
    pools_last: bool = False  # its heads read a row's last position, and not the first
    any_length: bool = False  # model.max_positions does not bind it
    paired: str = ""  # the width of ModelConfig that must be even, since positions take its numbers in pairs
    embeds_segments: bool = False  # so model.segment_types binds it
    released_permuted: bool = False  # its released models predict from the query stream, and not from MASK
    averages_by_layer: bool = False  # transformers cannot pool its mean, but one more layer computes it
    patterns_layers: bool = False  # it reads model.layer_pattern
    stock_kernels: bool = False  # its scores are plain dot products, as cuDNN and Splash need
    packs: bool = False  # a text gets the same states wherever it lies in a packed row

    @property
    def streams_long_texts(self) -> bool:
        """Whether a trained model can read window after window through its memory. Each ends in CLS."""
        return self.memory and self.pools_last


BACKBONES = {
    "absolute": Backbone(
        "structxl_jax.models.backbones.absolute:Absolute",
        ("bert", "modernbert", "structbert"),
        "bert",
        embeds_segments=True,
        averages_by_layer=True,
        stock_kernels=True,
        packs=True,
    ),
    "relative": Backbone(
        "structxl_jax.models.backbones.relative:Relative",
        ("xlnet", "structxl"),
        "xlnet",
        two_streams=True,
        memory=True,
        reversed_rows=True,
        pools_last=True,
        any_length=True,
        paired="width",
        released_permuted=True,
        averages_by_layer=True,
        packs=True,
    ),
    "rotary": Backbone(
        "structxl_jax.models.backbones.rotary:Rotary",
        ("modernbert", "structbert", "structxl2"),
        "modernbert",
        two_streams=True,
        memory=True,
        reversed_rows=True,
        paired="head_width",
        patterns_layers=True,
        stock_kernels=True,
        packs=True,
    ),
}


def backbones_with(ability: str) -> str:
    """For a message."""
    return " or ".join(name for name, backbone in BACKBONES.items() if getattr(backbone, ability))
