"""`prepare` for tests that hold a tokenizer, or that watch its progress."""

import contextlib
import tempfile
from pathlib import Path
from unittest import mock

from structxl_jax.jobs import prepare as command


def prepare(inputs, out, tokenizer=None, progress=lambda _: None, **arguments):
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(command, "progress_display", lambda: contextlib.nullcontext(progress)),
    ):
        if tokenizer:
            arguments["tokenizer"] = Path(folder, "tokenizer")
            tokenizer.save(arguments["tokenizer"])
        return command.prepare(inputs, out, **arguments)
