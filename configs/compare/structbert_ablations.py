"""The StructBERT paper's ablations, each with the FLOPs of the whole recipe's run.

structxl compare --config structbert_ablations:tiny --data STORE --workdir DIR
"""

from ml_collections import ConfigDict


def get_config(size: str = "base") -> ConfigDict:
    recipe = f"structbert:{size}"
    variants = [
        {"name": "structbert", "recipe": recipe},
        {"name": "no_word_order", "recipe": recipe, "overrides": {"objective.word_order": False}},
        {"name": "no_sentence_order", "recipe": recipe, "overrides": {"objective.sentence": "none"}},
        {"name": "bert", "recipe": f"bert:{size}"},
    ]
    return ConfigDict({"variants": variants})
