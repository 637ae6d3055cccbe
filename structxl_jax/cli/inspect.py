"""`structxl inspect`: prints one row of a pretraining batch."""

import argparse
import itertools
import textwrap
from typing import Any

import structxl_jax
from structxl_jax.cli import flags

_WIDTH = 100
_LABELS = {
    "next": "next: B follows A, in the row's reading direction",
    "previous": "previous: B precedes A, in the row's reading direction",
    "random": "random: B is from another document",
    None: "none",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_config(parser)
    flags.add_stores(parser)
    parser.add_argument(
        "--step", type=int, default=0, metavar="N", help="the training step, from 0 (default: 0)"
    )
    parser.add_argument(
        "--row", type=int, default=0, metavar="N", help="the row of its batch, from 0 (default: 0)"
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    example = structxl_jax.inspect(**flags.keywords(arguments))
    if not arguments.json:
        print(_render(example))
    return example


def _render(example: dict[str, Any]) -> str:
    ordered = example["objective"] == "permutation"
    pieces = [_printable(piece) for piece in example["pieces"]]
    marked, targets, shuffled = list(pieces), [], []
    for number, target in enumerate(example["targets"], 1):
        position = target["position"]
        marked[position] = f"⟦{number}:{pieces[position]}⟧"
        targets.append(f"{number}:{_printable(target['answer'])}")
    for trigram in example["shuffled"]:
        first, stop = trigram["position"], trigram["position"] + len(trigram["answer"])
        marked[first], marked[stop - 1] = "⟪" + marked[first], marked[stop - 1] + "⟫"
        shuffled.append(
            f"⟪{' '.join(pieces[first:stop])}⟫ was {' '.join(map(_printable, trigram['answer']))}"
        )

    direction = "backwards" if example["reversed"] else "forwards"
    lines = [
        f"Step {example['step']}, row {example['row']}: read {direction}, "
        f"with {example['memory_tokens']} tokens of memory and {example['padding']} of padding.",
        "⟦N:token⟧ marks target N, and ⟪tokens⟫ marks tokens that were shuffled.",
    ]
    parts = [
        (position < example["reused_tokens"], segment) for position, segment in enumerate(example["segments"])
    ]
    for (is_reused, segment), cells in itertools.groupby(
        zip(parts, marked, strict=True), key=lambda cell: cell[0]
    ):
        title = f"Segment {segment}" + (", the reused part: it becomes the next step's memory" * is_reused)
        lines += _section(title, " ".join(piece for _, piece in cells))
    lines += _section(
        "Targets, in the order of prediction" if ordered else "Masked targets", "  ".join(targets)
    )
    lines += _section("Shuffled", *(shuffled or ["none"]))
    lines += _section("Sentence label", _LABELS[example["sentence_label"]])
    return "\n".join(lines)


def _section(title: str, *paragraphs: str) -> list[str]:
    wrapper = textwrap.TextWrapper(
        _WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
    )
    return ["", title, *map(wrapper.fill, paragraphs)]


def _printable(piece: str) -> str:
    """A corpus may hold escape codes, which a terminal would obey."""
    return piece if piece.isprintable() else ascii(piece)[1:-1]
