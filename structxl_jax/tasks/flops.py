"""The matrix products that a pretraining step needs, counted from the config.

A multiplication and an addition are two operations. A product counts three times, once forward and twice
backward, or twice where one operand needs no gradient. Work that only an implementation causes is left out:
rematerialization, the unused ends of the distance table, and the last layer where no head reads it.
"""

import itertools

from structxl_jax.config.schema import PretrainConfig
from structxl_jax.data.objectives.batches import slot_counts
from structxl_jax.models.backbones.network import network_of
from structxl_jax.training.optimizer import OPTIMIZERS, is_matrix


def flops_per_step(config: PretrainConfig, vocab_size: int) -> int:
    model, data = config.model, config.data
    width, length, memory, reused = model.width, data.length, data.memory_length, data.reuse_length
    network = network_of(model)
    cost, keys = network.cost(), memory + length
    targets, shuffled = slot_counts(config)
    query_stream = targets if config.objective.tokens == "permutation" else 0
    objective = config.objective
    # The last layer runs only at the positions that a head reads.
    read = targets + shuffled * (not objective.word_order_layer) + (objective.sentence_classes > 0)

    layers = 0
    for number, reach in zip(range(1, model.layers + 1), itertools.cycle(network.reaches())):
        seen_keys = keys if reach is None else min(keys, 2 * reach + 1)
        queries = length + query_stream if number < model.layers else read
        # The tokens that go to the memory are not scored against the later ones.
        skipped = reused * max(0, seen_keys - memory - reused) if number < model.layers else 0
        layers += queries * cost.per_query + (queries * seen_keys - skipped) * cost.per_score
    keys_and_values = model.layers * 2 * width * width
    head = (targets + shuffled) * (width * vocab_size + cost.per_prediction)

    per_row = 3 * (layers + length * keys_and_values + head)
    per_row += 2 * memory * keys_and_values
    distances = 2 * model.layers * (keys + length - 1) * cost.per_distance
    return 2 * (config.train.batch_size * per_row + distances + _optimizer_products(config))


def _optimizer_products(config: PretrainConfig) -> int:
    """Muon's products, counted once a step although each group of devices repeats them."""
    shapes, products = network_of(config.model).layer_shapes(), OPTIMIZERS[config.optimizer.name].products
    return config.model.layers * sum(products(*shapes[name]) for name in shapes if is_matrix(name))
