import contextlib
import gc
import os
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import settings

# Set before JAX loads: eight CPU devices, no probe of a cloud metadata server, and no telemetry.
os.environ.update(
    JAX_PLATFORMS="cpu",
    JAX_NUM_CPU_DEVICES="8",
    TPU_SKIP_MDS_QUERY="1",
    NO_GCE_CHECK="true",
    ORT_DISABLE_TELEMETRY="1",
    CLOUDSDK_CORE_CHECK_GCE_METADATA="false",
)
os.environ.setdefault("OMP_NUM_THREADS", "1")  # idle threads would spin on the other workers' cores
# Only downloaded models go to the user's own cache. The commands that tests start share these folders.
_CACHE = Path(__file__).parents[1] / ".pytest_cache"
os.environ.setdefault(
    "HF_HOME", str(Path(os.getenv("XDG_CACHE_HOME", Path.home() / ".cache"), "huggingface"))
)
os.environ["XDG_CACHE_HOME"] = str(_CACHE / "xdg")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_CACHE / "jax"))
# It keeps quick compilations too, since many tests need the same ones.
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.02")
# These flags make compiling seven times as quick. `make test-all` empties
# XLA_FLAGS for those that are marked `optimized`. Later XLAs spell the second flag otherwise.
_OLD_EMITTERS = (
    "--xla_cpu_use_fusion_emitters=false"
    if version("jaxlib").startswith("0.10.")
    else "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true"
)
os.environ.setdefault("XLA_FLAGS", f"--xla_backend_optimization_level=0 {_OLD_EMITTERS}")
# Tracing takes longer still. It makes millions of objects, and notes a traceback for each operation.
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
gc.set_threshold(200_000, 50, 100)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def pytest_report_header():
    return f"jax {version('jax')}"


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("STRUCTXL_DATA")
    if not folder:
        pytest.skip("STRUCTXL_DATA is not set")
    return Path(folder)


@pytest.fixture
def patch_model():
    """As `monkeypatch.setattr`, for code of the model, whose traces JAX keeps."""
    from tests.models.patching import patched_model

    with contextlib.ExitStack() as stack:
        yield lambda *patch: stack.enter_context(patched_model(*patch))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")
