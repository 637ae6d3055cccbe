import pytest

from structxl_jax import config_files, presets
from structxl_jax.config import model_defaults
from structxl_jax.config.schema import GridConfig

RECIPES = """
def get_config(size="base"):
    names = ["structxl", "xlnet", "structbert", "bert"]
    variants = [{"name": name, "recipe": f"{name}:{size}"} for name in names]
    variants.append({"name": "new", "recipe": f"xlnet:{size}"})
    return {"variants": variants, "compare": {"learning_rates": "1e-3,3e-3"}}
"""


@pytest.fixture
def other_defaults(tmp_path, monkeypatch):
    """Ships other defaults, as a later release might. A resume must not notice."""
    task_config, shipped = presets.task_config, config_files._shipped

    def other_task_config(name):
        config = task_config(name)
        config.update(seed=5, optimizer={"learning_rate": 9e-5, "warmup_share": 0.5}, data={"dev_share": 0.3})
        return config

    (recipes := tmp_path / "recipes.py").write_text(RECIPES)
    tiny = presets._SIZES["tiny"] | {"seed": 5, "optimizer": {"learning_rate": 7e-4, "warmup_share": 0.5}}
    tiny["model"] = tiny["model"] | {"layers": 3, "dropout": 0.2}
    monkeypatch.setitem(presets._SIZES, "tiny", tiny)
    monkeypatch.setattr(model_defaults, "_BASE_WIDTH", 100)
    monkeypatch.setattr(presets, "task_config", other_task_config)
    monkeypatch.setattr(GridConfig.__init__, "__defaults__", ("8", "1e-4", "1", "0", 1))
    monkeypatch.setattr(config_files, "_shipped", lambda group: shipped(group) | {"recipes": recipes})
