"""Replaces a part of the model's code for the length of a test."""

import contextlib
from unittest import mock

from structxl_jax.models.encoder import encode


@contextlib.contextmanager
def patched_model(target, name, value):
    """JAX keeps the encoder's traces, so a plain patch could go unseen, or leak into later tests."""
    encode.clear_cache()
    try:
        with mock.patch.object(target, name, value):
            yield
    finally:
        encode.clear_cache()
