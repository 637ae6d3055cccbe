"""Puts the page together. The template escapes all that goes into it."""

import colorsys
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from structxl_jax.experiment.health import diagnose
from structxl_jax.report.charts import AXES, draw_charts
from structxl_jax.report.records import PROBE_SCORES, RunRecord

# Okabe and Ito's, which people with colour blindness can tell apart.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
_HELDOUT = [
    ("Token loss (unigram)", "token_loss", "unigram_loss"),
    ("Word order, % (copying)", "word_order_accuracy", "word_order_baseline"),
    ("Sentence, % (chance)", "sentence_accuracy", "sentence_baseline"),
]


class Cell(NamedTuple):
    """A token of the example."""

    piece: str
    part: str
    turn: int  # when it is predicted, from 1; 0 if it is no target
    is_shuffled: bool
    answer: str  # where that is not the piece


def warnings_of(run: RunRecord) -> list[str]:
    return list(diagnose(run.lines, run.config["train.steps"]).values())


def render(runs: Sequence[RunRecord], variants: Sequence[Mapping[str, Any]] = ()) -> str:
    """`variants` are a comparison's means and spreads."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["figure"] = _figure
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    colours = _colours(runs)
    drawn = max((run for run in runs if "example" in run.facts), key=_has_most_to_show, default=None)
    page = template.render(
        runs=runs,
        colours=dict(zip((run.name for run in runs), colours, strict=True)),
        warnings=[(run, sentence) for run in runs for sentence in warnings_of(run)],
        heldout_columns=_HELDOUT,
        probe_scores=PROBE_SCORES,
        variants=variants,
        charts=list(draw_charts(runs, colours)),
        axes=AXES,
        differences=_differences(runs),
        drawn=drawn,
        cells=_cells(drawn.facts["example"]) if drawn else [],
    )
    return page.encode(errors="replace").decode()  # a folder's name may hold bytes that are not text


def _has_most_to_show(run: RunRecord) -> tuple[bool, bool]:
    return bool(run.facts["example"]["shuffled"]), run.config["objective.tokens"] == "permutation"


def _colours(runs: Sequence[RunRecord]) -> list[str]:
    """Runs that differ only in their seed share a colour."""
    keys = [json.dumps(run.config | {"seed": 0}, sort_keys=True) for run in runs]
    distinct = list(dict.fromkeys(keys))
    count, palette = len(distinct), _COLOURS
    if count > len(palette):
        hues = (colorsys.hls_to_rgb(index / count, 0.3 + 0.25 * (index % 2), 0.8) for index in range(count))
        palette = ["#" + bytes(round(255 * part) for part in hue).hex() for hue in hues]
    return [palette[distinct.index(key)] for key in keys]


def _differences(runs: Sequence[RunRecord]) -> dict[str, list[Any]]:
    """A key that only one kind of run has is compared among the runs of that kind."""
    keys = {key: None for run in runs for key in run.config}
    return {
        key: [run.config.get(key, "") for run in runs]
        for key in keys
        if len({run.config[key] for run in runs if key in run.config}) > 1
    }


def _cells(example: Mapping[str, Any]) -> list[Cell]:
    turns = {target["position"]: turn for turn, target in enumerate(example["targets"], 1)}
    shuffled = {
        position: answer
        for run in example["shuffled"]
        for position, answer in enumerate(run["answer"], run["position"])
    }
    answers = shuffled | {target["position"]: target["answer"] for target in example["targets"]}
    return [
        Cell(
            piece,
            f"{'Reused part, s' if position < example['reused_tokens'] else 'S'}egment {segment}",
            turns.get(position, 0),
            position in shuffled,
            "" if answers.get(position, piece) == piece else answers[position],
        )
        for position, (piece, segment) in enumerate(zip(example["pieces"], example["segments"], strict=True))
    ]


def _figure(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.2f}" if 1 <= abs(value) < 1e5 else f"{value:.3g}"
    return "–" if value is None else f"{value:,}"
