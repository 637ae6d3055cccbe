"""Draws the runs' curves as SVG. No text of a user's goes into them: the page holds the legend."""

import base64
import colorsys
import io
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from structxl_jax.jobs.reports.records import RunRecord
from structxl_jax.training.runs.logs import LABELLED_PREFIX

AXES, EPOCHS = {"tokens": "Tokens", "flops": "FLOPs"}, {"epochs": "Epochs"}
_MOST_POINTS = 400
# Okabe and Ito's, which people with colour blindness can tell apart.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]


class Curve(NamedTuple):
    title: str
    key: str  # in metrics.jsonl, and with heldout_ before it
    baseline: str = ""  # its name
    level: Callable[[RunRecord], float | None] = lambda run: None


class Chart(NamedTuple):
    title: str
    baseline: str
    images: dict[str, str]  # a data URL for each axis


def _guessing_loss(run: RunRecord) -> float | None:
    chance = run.heldout.get("sentence_baseline")
    return chance and math.log(100 / chance)


def _heldout(key: str) -> Callable[[RunRecord], float | None]:
    return lambda run: run.heldout.get(key)


def _at_start(key: str) -> Callable[[RunRecord], float | None]:
    return lambda run: run.lines[0].get(f"heldout_{key}")


_OF_ANY_RUN = [
    Curve("Learning rate", "learning_rate"),
    Curve("Gradient norm", "gradient_norm"),
    Curve("Tokens a second", "tokens_per_second"),
    Curve("Share of the chips' peak", "utilization"),
]
_OF_PRETRAINING = [
    Curve("Token loss, nats", "token_loss", "the unigram model", _heldout("unigram_loss")),
    Curve(
        "Word-order loss, nats", "word_order_loss", "the unigram model's token loss", _heldout("unigram_loss")
    ),
    Curve(
        "Word-order accuracy, %", "word_order_accuracy", "copying the input", _heldout("word_order_baseline")
    ),
    Curve("Sentence loss, nats", "sentence_loss", "chance", _guessing_loss),
    Curve("Sentence accuracy, %", "sentence_accuracy", "chance", _heldout("sentence_baseline")),
    Curve("Agreement with the teacher, %", "agreement"),
    Curve("All losses, weighted", "loss"),
    *_OF_ANY_RUN,
]


def pretraining_curves(runs: Iterable[RunRecord]) -> list[Curve]:
    labelled = {name: None for run in runs for name in run.heldout if name.startswith(LABELLED_PREFIX)}
    return [*(Curve(f"Score of the {name}, %", name) for name in labelled), *_OF_PRETRAINING]


def finetuning_curves(scores: Iterable[str]) -> list[Curve]:
    """`scores` are those that the runs go by."""
    curves = [Curve(f"Held-out {name}, %", name, "step 0", _at_start(name)) for name in dict.fromkeys(scores)]
    return [*curves, Curve("Loss", "loss"), *_OF_ANY_RUN]


def palette(count: int) -> list[str]:
    if count <= len(_COLOURS):
        return _COLOURS[:count]
    hues = (colorsys.hls_to_rgb(index / count, 0.3 + 0.25 * (index % 2), 0.8) for index in range(count))
    return ["#" + bytes(round(255 * part) for part in hue).hex() for hue in hues]


def draw_charts(
    runs: Sequence[RunRecord], colours: Mapping[str, str], curves: Sequence[Curve], axes: Mapping[str, str]
) -> Iterator[Chart]:
    for curve in curves:
        keys = curve.key, f"heldout_{curve.key}"
        shown = [
            (run, colours[run.name])
            for run in runs
            if any(line.get(key) is not None for line in run.lines for key in keys)
        ]
        by_axis = {axis: [line for line in shown if _per_step(line[0], axis) is not None] for axis in axes}
        if shown:
            images = {axis: _draw(curve, axis, lines) for axis, lines in by_axis.items() if lines}
            yield Chart(curve.title, curve.baseline, images)


def _per_step(run: RunRecord, axis: str) -> float | None:
    if axis == "epochs":
        return 1 / run.steps_per_epoch
    if axis == "flops":
        return run.facts.get("flops_per_step")
    return run.last.get("tokens", 0) / max(run.last["step"], 1)


def _points(lines: Sequence[dict[str, Any]], key: str) -> np.ndarray:
    """Steps and values, as [2, points]. A long log is averaged over groups of lines."""
    points = np.array([(line["step"], line[key]) for line in lines if line.get(key) is not None], float)
    if len(points) > _MOST_POINTS:
        points = np.array([group.mean(axis=0) for group in np.array_split(points, _MOST_POINTS)])
    return points.reshape(-1, 2).T


def _draw(curve: Curve, axis: str, runs: Sequence[tuple[RunRecord, str]]) -> str:
    from matplotlib.ticker import EngFormatter, MaxNLocator

    plot = _new_plot()
    for run, colour in runs:
        scale = _per_step(run, axis) or 0
        trained_steps, trained = _points([line for line in run.lines if line["step"]], curve.key)
        heldout_steps, heldout = _points(run.lines, f"heldout_{curve.key}")
        alpha, marker = 0.4 if len(heldout) else 1, "." if len(trained) == 1 else ""
        plot.plot(scale * trained_steps, trained, color=colour, linewidth=1, alpha=alpha, marker=marker)
        plot.plot(scale * heldout_steps, heldout, color=colour, linewidth=1.6, marker="o", markersize=3)
        if (level := curve.level(run)) is not None:
            plot.axhline(level, color=colour, linewidth=0.9, linestyle="--")
        for start in run.starts[1:]:
            plot.axvline(scale * start["step"], color=colour, linewidth=0.7, linestyle=":")
    formatter = "{x:g}" if axis in EPOCHS else EngFormatter(sep="")
    plot.xaxis.set(major_formatter=formatter, major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]))
    plot.ticklabel_format(axis="y", scilimits=(-3, 5), useOffset=False)
    plot.set(xlabel=(AXES | EPOCHS)[axis], xlim=(0, None))
    return _as_url(plot)


def draw_calibration(bins: Mapping[str, Mapping[str, float]], colour: str) -> str:
    """A dot for each range of confidence, whose area is its share of the examples."""
    plot = _new_plot()
    confidence, accuracy, count = (
        np.array([each[key] for each in bins.values()]) for key in ("confidence", "accuracy", "examples")
    )
    plot.plot([0, 100], [0, 100], color="#777", linewidth=0.9, linestyle="--")
    plot.scatter(confidence, accuracy, 8 + 500 * count / count.sum(), color=colour, alpha=0.8, clip_on=False)
    plot.set(xlabel="Confidence, %", ylabel="Right, %", xlim=(0, 102), ylim=(0, 102))
    return _as_url(plot)


def _new_plot() -> Any:
    from matplotlib.figure import Figure  # slow to import

    return Figure(figsize=(4.4, 2.8)).add_axes((0.15, 0.17, 0.81, 0.78))


def _as_url(plot: Any) -> str:
    plot.spines[["top", "right"]].set_visible(False)
    svg = io.BytesIO()
    plot.figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
