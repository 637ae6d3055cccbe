import pytest

from structxl_jax.inference.text_encoder import TextEncoder
from tests.interop.embedders import update_json, write_embedder


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/structxl/search"


@pytest.fixture
def model(tmp_path):
    """It pools by the mean, and reads 14 tokens of a text."""
    folder = write_embedder(tmp_path / "model", encoder={"max_seq_length": 16})
    update_json(folder / "1_Pooling/config.json", pooling_mode_cls_token=False, pooling_mode_mean_tokens=True)
    return folder


@pytest.fixture
def embedded(monkeypatch):
    """The texts that reach an encoder."""
    texts, original = [], TextEncoder.embed_blocks

    def recorded(self, given, **keywords):
        texts.extend(given := list(given))
        return original(self, given, **keywords)

    monkeypatch.setattr(TextEncoder, "embed_blocks", recorded)
    return texts
