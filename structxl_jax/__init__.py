"""StructXL: pretrain, fine-tune and evaluate text encoders in JAX."""

import importlib
import os
from typing import TYPE_CHECKING, Any, Literal

from structxl_jax.errors import InputError

if TYPE_CHECKING:
    from structxl_jax.inference.text_encoder import TextEncoder
    from structxl_jax.jobs.check import check
    from structxl_jax.jobs.compare import compare
    from structxl_jax.jobs.embed import embed
    from structxl_jax.jobs.evaluate import evaluate
    from structxl_jax.jobs.export import export
    from structxl_jax.jobs.finetune import finetune
    from structxl_jax.jobs.inspect import inspect
    from structxl_jax.jobs.plan import plan
    from structxl_jax.jobs.predict import predict
    from structxl_jax.jobs.prepare import prepare
    from structxl_jax.jobs.pretrain import pretrain
    from structxl_jax.jobs.report import report
    from structxl_jax.jobs.search import search
    from structxl_jax.jobs.shrink import shrink
    from structxl_jax.jobs.sweep import sweep

__all__ = [
    "InputError",
    "check",
    "compare",
    "embed",
    "evaluate",
    "export",
    "finetune",
    "inspect",
    "load",
    "plan",
    "predict",
    "prepare",
    "pretrain",
    "report",
    "search",
    "shrink",
    "sweep",
]


def __getattr__(name: str) -> Any:
    """Each function is imported when it is first used, so that `import structxl_jax` loads no JAX."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from structxl_jax.jobs.messages import root_kept

    with root_kept():  # orbax logs while it is imported
        return getattr(importlib.import_module(f"{__name__}.jobs.{name}"), name)


def __dir__() -> list[str]:
    return __all__


def load(
    model: str | os.PathLike[str],
    *,
    window: int | None = None,
    memory: int | None = None,
    dtype: Literal["auto", "float32", "bfloat16"] = "auto",
) -> "TextEncoder":
    """An encoder with `embed`, `states`, `score` and `predict`, from a run, a model's folder or a hub id.

    Args:
        window: the most tokens that are read at once, SEP and CLS included. By default the length that
            the model was trained at.
        memory: how many earlier tokens a window of the relative backbone sees. By default 3/4 of a window.
        dtype: of the matrix products. `auto` is float32 on a CPU and bfloat16 on an accelerator.
    """
    # Imported here so that `import structxl_jax` does not wait for JAX.
    from structxl_jax.inference.text_encoder import TextEncoder
    from structxl_jax.interop.load import load_model
    from structxl_jax.jobs.messages import root_kept

    with root_kept():
        return TextEncoder(load_model(model), window, memory, dtype)
