"""One row of a batch as `inspect` and `report` show it, in the tokenizer's pieces."""

from typing import Any

import numpy as np

from structxl_jax.data.objectives.batches import PretrainingBatches
from structxl_jax.data.objectives.sentence_order import Relation


def describe_row(batches: PretrainingBatches, step: int, row: int) -> dict[str, Any]:
    """Taken from the batch that training gets. Targets are listed in the order of prediction."""
    batch, config, pieces = batches(step, np.array([row])), batches.config, batches.tokenizer.pieces
    shown = pieces(batch.token_BL[0].tolist())
    targets, shuffled = (
        [
            (int(position), pieces([int(label)])[0])
            for position, label, weight in zip(*(a[0] for a in scored), strict=True)
            if weight
        ]
        for scored in (batch.targets, batch.shuffled)
    )
    targets.sort(key=lambda target: batch.rank_BL[0, target[0]])
    size = config.objective.shuffle_length
    ngrams = sorted(shuffled[first : first + size] for first in range(0, len(shuffled), size))
    return {
        "step": step,
        "row": row,
        "reversed": bool(batch.backward_B[0]),
        "memory_tokens": int(batch.memory_filled_B[0]),
        "reused_tokens": config.data.reuse_length,
        "pieces": shown,
        "segments": batch.segment_BL[0].tolist(),
        "padding": int((~batch.present_BL[0]).sum()),
        "targets": [{"position": position, "answer": answer} for position, answer in targets],
        "shuffled": [
            {"position": ngram[0][0], "answer": [answer for _, answer in ngram]} for ngram in ngrams
        ],
        "sentence_label": Relation(batch.relation_B[0]).name.lower() if batch.relation_weight_B[0] else None,
    }
