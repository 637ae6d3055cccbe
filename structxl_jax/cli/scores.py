"""Prints held-out scores, each beside its baseline."""

import sys
from collections.abc import Mapping
from typing import Any

from structxl_jax.cli.tables import print_table, shown


def print_probes(scores: Mapping[str, Any]) -> None:
    print(f"Probes at step {scores['step']:,}:", file=sys.stderr)
    print_table(
        [
            {
                "probe": name,
                "score": scores[name],
                "95% interval": " to ".join(map(shown, scores[f"{name}_interval"])),
                "baseline": scores[f"{name}_baseline"],
                "examples": scores[f"{name.partition('_')[0]}_examples"],
            }
            for name in scores
            if f"{name}_interval" in scores
        ]
    )


def print_scores(scores: Mapping[str, Any]) -> None:
    lines = [f"Held-out text at step {scores['step']:,}:"]
    for label, key, unit, baseline, baseline_key, count, counted in [
        ("token loss", "token_loss", " nats", "unigram model", "unigram_loss", "targets", "targets"),
        (
            "word order",
            "word_order_accuracy",
            "%",
            "copying",
            "word_order_baseline",
            "shuffled_tokens",
            "tokens",
        ),
        ("sentence", "sentence_accuracy", "%", "chance", "sentence_baseline", "pairs", "pairs"),
    ]:
        if scores.get(key) is not None:
            digits = 1 if unit == "%" else 3
            score, beside = (f"{scores[name]:.{digits}f}{unit}" for name in (key, baseline_key))
            lines.append(f"  {label:<12}{score:<13}{baseline:<15}{beside:<13}{scores[count]:,} {counted}")
        elif key in scores and not scores[count]:
            lines.append(f"  {label:<12}not scored: the held-out text offers no {counted}")
    stores = [key.removesuffix("token_loss") for key in scores if key.endswith("_token_loss") and scores[key]]
    for store in stores:
        label = store.replace("_", " ")
        loss, unigram = scores[f"{store}token_loss"], scores[f"{store}unigram_loss"]
        lines.append(f"  {label:<12}{f'{loss:.3f} nats':<13}{'unigram model':<15}{unigram:.3f} nats")
    print("\n".join(lines), file=sys.stderr)
