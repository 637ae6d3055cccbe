"""Draws a finished comparison as one picture: each variant's mean over its seeds, and their range.

    python benchmarks/curves.py WORKDIR --data STORE --tags FILE --out FILE.svg

Unlike a report, it scores every kept checkpoint, so the curves can be compared across objectives.
"""

import argparse
import csv
import json
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from structxl_jax.config.schema import ProbesConfig
from structxl_jax.data.store import TokenStore
from structxl_jax.interop.load import kept_checkpoints, load_model
from structxl_jax.jobs.evaluations.labelled import LabelledSet, open_sets
from structxl_jax.jobs.evaluations.probes import ProbeSet, probe
from structxl_jax.jobs.reports.charts import palette
from structxl_jax.jobs.reports.records import read_runs

PANELS = {"cloze_loss": "Cloze loss, nats", "tags": "Parts of speech from frozen states, %"}


def scores_by_checkpoint(path: Path, examples: ProbeSet, tags: LabelledSet) -> list[dict[str, Any]]:
    (run,) = read_runs([str(path)])
    scored = [
        probe(load_model(checkpoint), examples) | {"tags": tags.score(checkpoint, "")}
        for checkpoint in kept_checkpoints(str(path))
    ]
    return [point | {"flops": point["step"] * run.facts["flops_per_step"]} for point in scored]


def draw(variants: dict[str, list[list[dict[str, Any]]]], out: Path) -> None:
    """Each variant has its seeds, and each seed its checkpoints' scores."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for plot, (key, title) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        for (name, seeds), colour in zip(variants.items(), palette(len(variants)), strict=True):
            teraflops = [point["flops"] / 1e12 for point in seeds[0]]
            value_SC = np.array([[point[key] for point in seed] for seed in seeds], float)
            plot.plot(teraflops, value_SC.mean(axis=0), color=colour, marker=".", label=name)
            plot.fill_between(
                teraflops, value_SC.min(0), value_SC.max(0), color=colour, alpha=0.2, linewidth=0
            )
        plot.set(title=title, xlabel="Training TFLOP", xlim=(0, None))
        plot.spines[["top", "right"]].set_visible(False)
    figure.legend(*plot.get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "curves"}):
        figure.savefig(out, metadata={"Date": None} if out.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--data", required=True, metavar="STORE")
    parser.add_argument("--tags", required=True, metavar="FILE")
    parser.add_argument("--out", required=True, type=Path)
    arguments = parser.parse_args()
    journal = json.loads((arguments.workdir / "compare.json").read_bytes())
    config = ProbesConfig(fit_pairs=2, length=journal["identity"]["probes.length"])
    examples, variants = ProbeSet(TokenStore.open(arguments.data), config), {}
    (tags,) = open_sets(f"tag={arguments.tags}")
    for row in csv.DictReader((arguments.workdir / "results.csv").read_text("utf-8-sig").splitlines()):
        runs = sorted(arguments.workdir.glob(f"{row['variant']}_rate{float(row['rate']):g}_seed*"))
        if finished := [run for run in runs if journal["results"].get(run.name)]:
            variants[row["variant"]] = [scores_by_checkpoint(run, examples, tags) for run in finished]
    draw(variants, arguments.out)


if __name__ == "__main__":
    main()
