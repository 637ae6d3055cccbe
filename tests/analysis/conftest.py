import numpy as np
import pytest

from structxl_jax.cli.main import main
from tests.objectives.corpora import SMALL_MODEL, store_of

SETTINGS = SMALL_MODEL | {
    "model.layers": 1,
    "train.steps": 20,
    "train.log_every": 5,
    "train.eval_every": 0,
    "heldout.windows": 16,
    "execution.devices": 1,
}
FLAGS = [f"--config.{key}={value}" for key, value in SETTINGS.items()]
TWO_RECIPES = """
def get_config():
    masked, ours = {"name": "masked", "recipe": "bert:tiny"}, {"name": "ours", "recipe": "structxl:tiny"}
    return {"variants": [masked, ours]}
"""


@pytest.fixture(scope="session")
def counting(tmp_path_factory):
    """Each document counts upwards through its sentences, so word order and sentence order can be told."""
    starts = np.random.default_rng(0).integers(6, 24, 400)
    documents = [(start + np.arange(36)).reshape(4, 9).tolist() for start in starts]
    return store_of(tmp_path_factory.mktemp("counting"), documents[:300], heldout=documents[300:])


@pytest.fixture(scope="session")
def comparison(counting, tmp_path_factory):
    """The command of a finished comparison, and its folder."""
    folder = tmp_path_factory.mktemp("comparison")
    (folder / "two.py").write_text(TWO_RECIPES)
    words = ["compare", f"--config={folder}/two.py", f"--data={counting.path}", f"--workdir={folder}/runs"]
    words += [*FLAGS, "--config.compare.seeds=1", "--config.probes.length=16", "--config.probes.fit_pairs=99"]
    assert main(words) == 0
    return words, folder / "runs"
