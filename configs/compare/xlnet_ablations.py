"""The XLNet paper's ablations, each with the FLOPs of the whole recipe's run.

structxl compare --config xlnet_ablations:tiny --data STORE --workdir DIR
"""

from typing import Any

from ml_collections import ConfigDict

ABLATIONS: dict[str, dict[str, Any]] = {
    "xlnet": {},
    "masking": {"objective.tokens": "masked"},
    "k7": {"objective.tokens_per_target": 7},
    "no_memory": {"data.memory_length": 0},
    "no_spans": {"objective.spans": False},
    "no_reversed_rows": {"data.reversed_rows": False},
    "next_sentence": {"objective.sentence": "next"},
}


def get_config(size: str = "base") -> ConfigDict:
    variants = [
        {"name": name, "recipe": f"xlnet:{size}", "overrides": keys} for name, keys in ABLATIONS.items()
    ]
    return ConfigDict({"variants": [*variants, {"name": "bert", "recipe": f"bert:{size}"}]})
