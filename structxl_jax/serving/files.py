"""Writes a model's ONNX files into its export. A file that disagrees with the model ends the export."""

import copy
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from structxl_jax.data.unlabelled import Texts
from structxl_jax.errors import StructXLError
from structxl_jax.serving import int8
from structxl_jax.serving.graph import Graph, Port, write
from structxl_jax.serving.program import Program
from structxl_jax.serving.runtime import Session
from structxl_jax.serving.trial import Trial, Verdict

logger = logging.getLogger(__name__)

FLOAT_FILE, INT8_FILE = "onnx/model.onnx", "onnx/model_int8.onnx"
_FLOAT_TOLERANCE = 1e-3  # of the largest output. Rounding stays far below, and a wrong graph far above.
# The squared error that int8 may have, in percent of the variance. For vectors, 2 is a cosine of 0.99.
_MOST_FOR_VECTORS, _MOST_FOR_LOGITS = 2.0, 1.0
# The job's own agreement counts too, on the user's texts, if they are so many that one does not decide.
_LEAST_AGREEMENT, _DECIDING_TEXTS = 97.0, 100


def write_files(
    program: Program, folder: Path, texts: Sequence[Texts], are_own: bool, with_int8: bool
) -> dict[str, Any]:
    """Returns what their trial found. `are_own` says that the texts are the user's."""
    graph, name = program.graph(), program.model.name
    trial = Trial(program, texts)
    logger.info("Trying the ONNX file%s on %d texts.", "s" * with_int8, len(trial.features))
    (folder / FLOAT_FILE).parent.mkdir()
    files = {}

    def tried(graph: Graph, file: str) -> Verdict:
        size = sum(part.stat().st_size for part in write(graph, folder / file))
        verdict = trial(folder / file)
        files[file] = {"bytes": size, **verdict._asdict()}
        return verdict

    difference = tried(graph, FLOAT_FILE).largest_difference
    if not difference <= _FLOAT_TOLERANCE * max(1, trial.largest_output):
        raise StructXLError(
            f"the ONNX form of {name} differs from it by up to {difference:.2g}, so nothing was written. "
            "Leave --onnx out, and report this."
        )
    meaning = trial.job.agreement.meaning.replace("teacher", "model")
    report = {
        "texts": len(trial.features),
        "own_texts": are_own,
        "agreement_meaning": meaning,
        "files": files,
    }
    if not with_int8:
        return report
    counts = are_own and len(trial.features) >= _DECIDING_TEXTS
    # One scale for a batch is the faster form. It has several times the error, and would flip close classes.
    for scales in ["token"] if program.task else ["batch", "token"]:
        peaks = _peaks(graph, trial, folder) if scales == "token" else None
        verdict = tried(int8.quantized(graph, peaks), INT8_FILE)
        most, agreement = _MOST_FOR_LOGITS if program.task else _MOST_FOR_VECTORS, verdict.agreement
        if not verdict.unexplained <= most:
            finding = (
                f"its squared error is {verdict.unexplained:.2g}% of the variance, and the limit is {most:g}%"
            )
        elif counts and agreement is not None and agreement < _LEAST_AGREEMENT:
            finding = f"{agreement:.1f}% {meaning}, and the limit is {_LEAST_AGREEMENT:g}%"
        else:
            return report | {"int8_scales": scales}
    raise StructXLError(
        f"the int8 form of {name} disagrees with it: {finding}. Nothing was written. "
        "Give --onnx in the place of --int8, or give --data with texts that are more like those it will read."
    )


def _peaks(graph: Graph, trial: Trial, folder: Path) -> int8.Peaks:
    """On texts that the trial does not score."""
    sources = sorted({node.inputs[0] for node in int8.products(graph).values()})
    probe = copy.copy(graph)
    probe.outputs = {name: Port(name, np.float32, None) for name in sources}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        write(probe, file := Path(scratch, "probe.onnx"))
        by_text = [
            {name: abs(values).reshape(-1, values.shape[-1]).max(axis=0) for name, values in found.items()}
            for found in map(Session(file), trial.calibration)
        ]
    return {name: np.max([peaks[name] for peaks in by_text], axis=0) for name in sources}
