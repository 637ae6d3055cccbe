"""XLNet: permutation language modelling on the relative backbone, with memory and reversed rows.

structxl pretrain --config xlnet:tiny --data STORE --workdir RUN

docs/results.md says what that reaches.
"""

from ml_collections import ConfigDict

from structxl_jax.presets import sized_config


def get_config(size: str = "base") -> ConfigDict:
    config = sized_config(size)
    config.model.backbone = "relative"
    config.objective.tokens = "permutation"
    config.objective.sentence = "none"
    config.objective.pair_share = 0.5  # takes effect with a sentence objective

    length = config.data.get_ref("length")  # a reference, so that these follow --config.data.length
    config.data.reuse_length = length // 2
    config.data.memory_length = length * 3 // 4
    config.data.reversed_rows = True
    config.data.elsewhere_share = 0.5

    if size == "large":  # as in the paper
        config.train.update(batch_size=8192, steps=500_000)
        config.optimizer.update(learning_rate=4e-4, warmup_share=40_000 / 500_000)
        config.execution.update(accumulation=4, remat="layer")
    return config
