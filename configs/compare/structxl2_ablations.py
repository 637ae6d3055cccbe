"""What StructXL 2 keeps and what it leaves out, each with the FLOPs of the recipe's run.

structxl compare --config structxl2_ablations:tiny --data STORE --workdir DIR
"""

from typing import Any

from ml_collections import ConfigDict

WORD_ORDER = {"objective.word_order": True, "objective.word_order_weight": 0.1}
ABLATIONS: dict[str, dict[str, Any]] = {
    "structxl2": {},
    "masking": {"objective.tokens": "masked"},
    "no_masked_rows": {"objective.masked_share": 0.0},
    "falling_targets": {"objective.tokens_per_target": 2, "objective.last_targets_share": 0.4},
    "spans": {"objective.spans": True},
    "word_order": WORD_ORDER,
    "early_word_order": {**WORD_ORDER, "objective.word_order_layer": 2, "objective.word_order_until": 0.5},
    "sentence_order": {"objective.sentence": "order", "objective.sentence_weight": 0.1},
    "adamw": {"optimizer.name": "adamw"},
}


def get_config(size: str = "base") -> ConfigDict:
    recipe = f"structxl2:{size}"
    variants = [{"name": name, "recipe": recipe, "overrides": keys} for name, keys in ABLATIONS.items()]
    return ConfigDict({"variants": variants})
