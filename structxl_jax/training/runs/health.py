"""Tells from a run's scores whether it diverges, overfits or has learned nothing. No JAX."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

Line = Mapping[str, Any]

# In nats.
_DIVERGED_RISE, _OVERFIT_RISE, _OVERFIT_GAP, _MIN_GAIN = 0.5, 0.1, 1.0, 0.1
_RUINOUS_RISE = 1.0  # refusing to load a checkpoint takes a larger rise than a warning does
_BLOWN_UP = 2.0  # times the loss that a run began with
_MIN_LINES_PER_BLOCK, _MAX_BLOCKS = 3, 20
_MAX_STEPS_TO_BEAT_UNIGRAM = 10_000


def diagnose(lines: Sequence[Line], steps: int) -> dict[str, str]:
    """A warning for each problem that the run has at its last logged line, by the problem's name."""
    evaluated = [line for line in lines if line.get("heldout_token_loss") is not None]
    warnings = {
        "diverges": _diverges(lines),
        "overfits": _overfits([line for line in evaluated if line.get("token_loss") is not None]),
        "stalls": _stalls(evaluated[-1], steps) if evaluated else None,
    }
    return {name: sentence for name, sentence in warnings.items() if sentence}


def divergence(lines: Sequence[Line], step: int) -> str | None:
    """Why the weights of this step count as diverged, or None if they do not."""
    for line in lines:
        # A skipped step changes no weight, so every step of a streak had the same ones.
        if (streak := line.get("skipped_streak", 0)) > 1 and line["step"] - streak <= step <= line["step"]:
            return "its loss is not finite"
    lines = [line for line in lines if line["step"] <= step]
    evaluated = [line for line in lines if line.get("heldout_loss") is not None]
    if evaluated and evaluated[-1]["step"] == step:
        return _heldout_divergence(evaluated)
    if evaluated and lines[-1]["step"] == step and "heldout_loss" in lines[-1]:
        return "its held-out loss is not finite"
    if not (losses := [line["loss"] for line in lines if line["loss"] is not None]):
        return None
    blocks = _block_losses(lines) or [losses[-1]]
    now = losses[-1] if losses[-1] > _BLOWN_UP * max(losses[0], *blocks) else blocks[0]
    if now > (lowest := min(losses[0], *blocks)) + _RUINOUS_RISE:
        return f"its loss rose from {lowest:.2f} to {now:.2f}"
    return None


def _heldout_divergence(evaluated: Sequence[Line]) -> str | None:
    """A run that overfits has a rising held-out loss too, but its training loss falls."""
    last, best = evaluated[-1], min(evaluated, key=lambda line: line["heldout_loss"])
    now, lowest = last["heldout_loss"], best["heldout_loss"]
    untrained = max(evaluated[0]["heldout_loss"], last.get("heldout_unigram_loss") or 0)
    has_fallen = None not in (last["loss"], best["loss"]) and last["loss"] < best["loss"]
    if now > lowest + _RUINOUS_RISE and (not has_fallen or now > _BLOWN_UP * untrained):
        return f"its held-out loss rose from {lowest:.2f} to {now:.2f}"
    return None


def guesses(scores: Mapping[str, Any]) -> str | None:
    """A sentence, unless the accuracy is perfect or two standard errors above the commonest answer's."""
    accuracy, commonest, examples = (
        scores.get(key) for key in ("accuracy", "commonest_accuracy", "examples")
    )
    if not (commonest and examples) or accuracy in (None, 100):
        return None
    if accuracy > commonest + 2 * math.sqrt(commonest * (100 - commonest) / examples):
        return None
    margin = ", a lead that chance may give" * (accuracy > commonest + 1e-6)
    return (
        f"the model is no better than always giving the commonest answer. It scores {accuracy:.1f}% on "
        f"{examples:,} held-out examples, against {commonest:.1f}%{margin}."
    )


def _diverges(lines: Sequence[Line]) -> str | None:
    cure = "Start again with a lower optimizer.learning_rate or a longer optimizer.warmup_share."
    ruin = divergence(lines, lines[-1]["step"]) if lines else None
    lines = [line for line in lines if line["step"]]
    if lines and (lines[-1]["loss"] is None or lines[-1].get("skipped_streak", 0) > 1):
        return f"the run diverges: its loss is not finite at step {lines[-1]['step']:,}. {cure}"
    blocks = _block_losses(lines)
    if blocks and blocks[0] > min(blocks) + _DIVERGED_RISE:
        return f"the run diverges: its loss has risen from {min(blocks):.2f} to {blocks[0]:.2f}. {cure}"
    return f"the run diverges: {ruin}. {cure}" if ruin else None


def _block_losses(lines: Sequence[Line]) -> list[float]:
    """The median loss of each block of lines, newest first. A single odd batch then raises no alarm."""
    losses = [line["loss"] for line in lines if line["loss"] is not None]
    size = max(_MIN_LINES_PER_BLOCK, len(losses) // _MAX_BLOCKS)
    return [statistics.median(losses[stop - size : stop]) for stop in range(len(losses), size - 1, -size)]


def _overfits(evaluated: Sequence[Line]) -> str | None:
    if not evaluated:
        return None
    last, best = evaluated[-1], min(evaluated, key=lambda line: line["heldout_token_loss"])
    heldout, training = last["heldout_token_loss"], last["token_loss"]
    cure = "Add text, raise model.dropout or take fewer steps."
    if heldout > best["heldout_token_loss"] + _OVERFIT_RISE and training < best["token_loss"]:
        return (
            f"the run overfits: since step {best['step']:,} the training loss has fallen, and the held-out "
            f"token loss has risen from {best['heldout_token_loss']:.2f} to {heldout:.2f}. {cure}"
        )
    # Each loss is taken relative to the unigram model's, since the held-out text may just be harder.
    if heldout - last["heldout_unigram_loss"] > training - last["unigram_loss"] + _OVERFIT_GAP:
        losses = f"{training:.2f} on training text and {heldout:.2f} on held-out text"
        return f"the run overfits: its token loss is {losses}. {cure}"
    return None


def _stalls(line: Line, steps: int) -> str | None:
    loss, unigram = line["heldout_token_loss"], line["heldout_unigram_loss"]
    if line["step"] < max(1, min(steps / 2, _MAX_STEPS_TO_BEAT_UNIGRAM)) or loss < unigram - _MIN_GAIN:
        return None
    return (
        f"the run stays at the unigram loss: at step {line['step']:,} its held-out token loss is {loss:.2f}, "
        f"against {unigram:.2f} from token frequencies alone. Train for longer (with --from, in a new "
        "--workdir), try another optimizer.learning_rate, and look at the text with `structxl inspect`."
    )
