"""The held-out score that stands for each objective, and the baseline that it must beat."""

from typing import NamedTuple


class HeldoutScore(NamedTuple):
    key: str  # in the held-out scores, as are `baseline_key` and `count_key`
    title: str
    unit: str
    baseline_key: str
    baseline: str
    count_key: str

    @property
    def digits(self) -> int:
        return 1 if self.unit == "%" else 3

    @property
    def counted(self) -> str:
        return self.count_key.replace("_", " ")


HELDOUT_SCORES = [
    HeldoutScore("token_loss", "Token loss", "nats", "unigram_loss", "unigram model", "targets"),
    HeldoutScore(
        "word_order_accuracy", "Word order", "%", "word_order_baseline", "copying", "shuffled_tokens"
    ),
    HeldoutScore("sentence_accuracy", "Sentence", "%", "sentence_baseline", "chance", "pairs"),
]
