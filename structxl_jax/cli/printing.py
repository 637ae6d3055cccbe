"""Prints scores and tables on standard error."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from structxl_jax.data.labelled.splits import TEST_PREFIX
from structxl_jax.data.objectives.baselines import HELDOUT_SCORES
from structxl_jax.jobs.reports.tables import label_tables, shown


def print_probes(scores: Mapping[str, Any]) -> None:
    print(f"Probes at step {scores['step']:,}:", file=sys.stderr)
    print_table(
        [
            {
                "probe": name,
                "score": scores[name],
                "95% interval": scores[f"{name}_interval"],
                "baseline": scores[f"{name}_baseline"],
                "examples": scores[f"{name.partition('_')[0]}_examples"],
            }
            for name in scores
            if f"{name}_interval" in scores
        ]
    )


def print_scores(scores: Mapping[str, Any]) -> None:
    lines = [f"Held-out text at step {scores['step']:,}:"]
    for measure in HELDOUT_SCORES:
        label, unit = measure.title.lower(), "%" if measure.unit == "%" else f" {measure.unit}"
        if scores.get(measure.key) is not None:
            score, beside = (
                f"{scores[key]:.{measure.digits}f}{unit}" for key in (measure.key, measure.baseline_key)
            )
            count = f"{scores[measure.count_key]:,} {measure.counted}"
            lines.append(f"  {label:<12}{score:<13}{measure.baseline:<15}{beside:<13}{count}")
        elif measure.key in scores and not scores[measure.count_key]:
            lines.append(f"  {label:<12}not scored: the held-out text offers no {measure.counted}")
    stores = [key.removesuffix("token_loss") for key in scores if key.endswith("_token_loss") and scores[key]]
    for store in stores:
        label = store.replace("_", " ")
        loss, unigram = scores[f"{store}token_loss"], scores[f"{store}unigram_loss"]
        lines.append(f"  {label:<12}{f'{loss:.3f} nats':<13}{'unigram model':<15}{unigram:.3f} nats")
    print("\n".join(lines), file=sys.stderr)


def print_test_scores(scores: Mapping[str, Any]) -> None:
    test = {name.removeprefix(TEST_PREFIX): scores[name] for name in scores if name.startswith(TEST_PREFIX)}
    if test:
        print_task_scores("\nOn the test set, which had no part in training or in choosing the step:", test)


def print_task_scores(title: str, scores: Mapping[str, Any]) -> None:
    listed = {
        name: value
        for name, value in scores.items()
        if name not in ("step", "failed", "suspects", "small_dev_set")
        and (value or "cut_" not in name)
        and not isinstance(value, dict)
    }
    width = max(map(len, listed))
    lines = [f"  {name:<{width}}  {shown(value)}" for name, value in listed.items()]
    print(title, *lines, sep="\n", file=sys.stderr)
    for heading, rows in label_tables(scores).items():
        print(f"\n{heading}:", file=sys.stderr)
        print_rows(rows)


def print_search(title: str, scores: Mapping[str, Any]) -> None:
    methods, differences = scores["methods"], scores["differences"]
    print_task_scores(title, {name: value for name, value in scores.items() if name not in methods["dense"]})
    print(file=sys.stderr)
    print_table([{"method": name, **metrics} for name, metrics in methods.items()])
    print(file=sys.stderr)
    rows = [["difference", "ndcg@10", "95% interval", ""]]
    for name, each in differences.items():
        interval = each["ndcg@10_interval"]
        is_sure = interval and (interval[0] > 0 or interval[1] < 0)
        verdict = "" if is_sure else "the same" if interval == [0, 0] else "may be chance"
        rows.append(
            [name, f"{each['ndcg@10']:+.2f}", " to ".join(f"{end:+.2f}" for end in interval), verdict]
        )
    print_rows(rows)


def print_table(records: Sequence[Mapping[str, Any]]) -> None:
    print_rows([list(records[0]), *([shown(record.get(name)) for name in records[0]] for record in records)])


def print_rows(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip(), file=sys.stderr)
