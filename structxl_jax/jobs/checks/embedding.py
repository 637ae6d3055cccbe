"""Times `embed` with the config's model at full size, from texts to vectors."""

import itertools
import time

import jax
import numpy as np

from structxl_jax.config.schema import ExecutionConfig, PretrainConfig
from structxl_jax.inference.text_encoder import TextEncoder
from structxl_jax.inference.windows import MARKERS
from structxl_jax.interop.model import LoadedModel
from structxl_jax.jobs.checks.miniature import VOCAB_SIZE, synthetic_tokenizer
from structxl_jax.jobs.checks.results import Figure, Measurement
from structxl_jax.models.encoder import Encoder
from structxl_jax.tasks.base import init_network, sample_rows
from structxl_jax.training.devices import hosts
from structxl_jax.training.devices.placement import Placement

_LENGTH = 128
_TEXTS, _CPU_TEXTS = 256, 16  # a device's, in one round
_SECONDS, _MOST_ROUNDS = 3.0, 64
_TOLERANCE = 0.05  # batches of other shapes round otherwise, and another text's vector is far more different


def measure_embedding(config: PretrainConfig) -> Measurement:
    placement = Placement(ExecutionConfig(devices=config.execution.devices))
    tokenizer, length = synthetic_tokenizer(VOCAB_SIZE), min(_LENGTH, config.data.length)
    params = jax.jit(init_network, static_argnums=0)(
        Encoder(config.model, VOCAB_SIZE), jax.random.key(0), sample_rows()
    )
    model = LoadedModel("check", config.model, tokenizer, {"encoder": jax.device_get(params)})
    encoder = TextEncoder(model, length, None, config.train.dtype, placement)
    count = _CPU_TEXTS if placement.platform == "cpu" else _TEXTS
    topic_N = np.arange(count * placement.device_count) % (VOCAB_SIZE // 2)
    texts = [" ".join([f"w{topic}"] * (length - MARKERS)) for topic in topic_N]

    def seconds_for(rounds: int) -> float:
        began = time.perf_counter()
        encoder.embed(itertools.chain.from_iterable([texts] * rounds))
        return max(hosts.gather(time.perf_counter() - began))

    vector_ND = encoder.embed(texts)  # it compiles
    rounds = max(1, min(_MOST_ROUNDS, int(_SECONDS / seconds_for(1))))
    seconds = min(seconds_for(rounds) for _ in range(2))  # the first may compile for a larger batch
    (alone_D,) = encoder.embed(texts[-1:])
    figures = [
        Figure("vectors not finite", int((~np.isfinite(vector_ND)).any(axis=1).sum()), 0),
        Figure(
            "error in a batch",
            float(np.linalg.norm(vector_ND[-1] - alone_D) / np.linalg.norm(alone_D)),
            _TOLERANCE,
        ),
    ]
    facts = {"texts_per_second": rounds * len(texts) / seconds, "text_length": length}
    return Measurement(figures, f"{rounds * len(texts):,} texts in {seconds:.3g} s", facts)
