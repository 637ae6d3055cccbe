"""The four recipes, each with the FLOPs of the `bert` run.

structxl compare --config recipes:tiny --data STORE --workdir DIR
"""

from ml_collections import ConfigDict


def get_config(size: str = "base") -> ConfigDict:
    recipes = ["bert", "structbert", "xlnet", "structxl"]
    return ConfigDict({"variants": [{"name": recipe, "recipe": f"{recipe}:{size}"} for recipe in recipes]})
