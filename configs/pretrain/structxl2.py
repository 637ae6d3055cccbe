"""StructXL 2: permutation language modelling on ModernBERT's backbone, trained by Muon.

structxl pretrain --config structxl2:tiny --data STORE --workdir RUN

docs/results.md says what that reaches, and `compare --config structxl2_ablations` why each value is as it is.
"""

from ml_collections import ConfigDict

from structxl_jax.config_files import shipped_config


def get_config(size: str = "base") -> ConfigDict:
    config = shipped_config(f"modernbert:{size}")
    config.objective.update(tokens="permutation", tokens_per_target=3, spans=False)
    # Permutation alone never shows MASK to the other tokens, as transformers' fill-mask does.
    config.objective.masked_share = 0.3
    return config
