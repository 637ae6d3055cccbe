"""Which keys a pretraining config reads. One that the user gives in vain is refused."""

from collections.abc import Collection, Iterator

from structxl_jax.config import TRAINING_KEYS, OptimizerConfig, PretrainConfig, refuse_unused


def optimizer_uses(optimizer: OptimizerConfig) -> Iterator[tuple[str, bool, str]]:
    yield "optimizer.momentum", optimizer.name == "muon", "optimizer.name=muon"
    yield "optimizer.cooldown_share", optimizer.schedule == "wsd", "optimizer.schedule=wsd"


def refuse_unused_in_pretraining(
    given: Collection[str], config: PretrainConfig, training: bool = True
) -> None:
    objective, permutes = config.objective, config.objective.tokens == "permutation"
    permutation_keys = "objective.tokens_per_target objective.*span* objective.masked_share"
    uses = [
        (TRAINING_KEYS, training, "training"),
        ("objective.mask_rate objective.whole_words", not permutes, "objective.tokens=masked"),
        (permutation_keys, permutes, "objective.tokens=permutation"),
        ("objective.max_span_words", objective.spans, "objective.spans=true"),
        ("objective.shuffle_* objective.word_order_*", objective.word_order, "objective.word_order=true"),
        (
            "objective.pair_share objective.sentence_weight",
            objective.sentence_classes > 0,
            "objective.sentence=next or order",
        ),
        *optimizer_uses(config.optimizer),
    ]
    refuse_unused(given, uses)
