"""Puts the page together. The template escapes all that goes into it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from structxl_jax.data.objectives.baselines import HELDOUT_SCORES
from structxl_jax.jobs.reports.charts import (
    AXES,
    EPOCHS,
    draw_charts,
    finetuning_curves,
    palette,
    pretraining_curves,
)
from structxl_jax.jobs.reports.finetuning import Tuned, failures_of
from structxl_jax.jobs.reports.records import TELLING_PROBES, RunRecord
from structxl_jax.jobs.reports.tables import shown, variant_tables
from structxl_jax.training.runs.health import diagnose


class Cell(NamedTuple):
    """A token of the example."""

    piece: str
    part: str
    turn: int  # when it is predicted, from 1; 0 if it is no target
    is_shuffled: bool
    answer: str  # where that is not the piece


def warnings_of(run: RunRecord) -> list[str]:
    return list(diagnose(run.lines, run.config["train.steps"]).values()) + failures_of(run)


def render(
    runs: Sequence[RunRecord], comparison: Mapping[str, Any] | None = None, show_example: bool = False
) -> str:
    """A page gets passed around, so it holds none of the corpus without `show_example`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = shown
    colours = dict(zip((run.name for run in runs), _colours(runs), strict=True))
    pretrained = [run for run in runs if not run.is_tuned]
    tuned = [Tuned.of(run, colours[run.name], show_example) for run in runs if run.is_tuned]
    tuned_curves = finetuning_curves(each.name for each in tuned)
    with_example = [run for run in runs if show_example and "example" in run.facts]
    drawn = max(with_example, key=_has_most_to_show, default=None)
    page = environment.get_template("page.html").render(
        runs=runs,
        pretrained=pretrained,
        tuned=tuned,
        tuned_charts=list(draw_charts([each.run for each in tuned], colours, tuned_curves, EPOCHS)),
        colours=colours,
        warnings=[(run, sentence) for run in runs for sentence in warnings_of(run)],
        heldout_columns=HELDOUT_SCORES,
        probe_scores=TELLING_PROBES,
        variant_tables=variant_tables(comparison) if comparison else {},
        verdicts=comparison["verdicts"] if comparison else [],
        charts=list(draw_charts(pretrained, colours, pretraining_curves(pretrained), AXES)),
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
    colours = palette(len(distinct))
    return [colours[distinct.index(key)] for key in keys]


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
