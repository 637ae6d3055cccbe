"""Which keys a pretraining config reads. One that the user gives in vain is refused."""

from collections.abc import Collection, Iterable, Iterator

from structxl_jax.config.keys import is_among, require
from structxl_jax.config.schema import OptimizerConfig, PretrainConfig

# What no command reads that only applies a model.
TRAINING_KEYS = (
    "seed model.* optimizer.* train.epochs train.steps train.*_every train.rolling_* train.stall_minutes "
    "train.max_skipped_streak execution.strategy execution.remat execution.profile_* execution.fit "
    "task.head task.span_head task.best_by task.class_weights task.fit_threshold task.threshold_slack "
    "task.scale task.negatives task.train_dense data.dev_share data.buckets execution.data_workers "
    "task.new_head task.learn_names task.calibrate data.folds data.token_dropout train.fit_to_data "
    "task.mined_negatives train.report_to"
)


def refuse_unused(given: Collection[str], uses: Iterable[tuple[str, bool, str]]) -> None:
    """A use has its keys, whether it applies now, and what the keys are for."""
    for patterns, applies, purpose in uses:
        for key in given:
            is_used = applies or not is_among(key, patterns)
            require(is_used, f"{key} would have no effect: it is for {purpose}. Leave it out.")


def optimizer_uses(optimizer: OptimizerConfig) -> Iterator[tuple[str, bool, str]]:
    yield "optimizer.momentum", optimizer.name == "muon", "optimizer.name=muon"
    yield "optimizer.cooldown_share", optimizer.schedule == "wsd", "optimizer.schedule=wsd"


def refuse_unused_in_pretraining(
    given: Collection[str], config: PretrainConfig, training: bool = True, continues: bool = False
) -> None:
    objective, permutes = config.objective, config.objective.tokens == "permutation"
    permutation_keys = "objective.tokens_per_target objective.*span* objective.masked_share"
    uses = [
        (TRAINING_KEYS, training, "training"),
        ("new_weights.*", continues, "--init"),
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
