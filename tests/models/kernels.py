"""The fused kernels on a CPU. Splash is interpreted. In cuDNN's place, XLA computes the same call."""

import functools

from structxl_jax.models.fused_attention import KERNELS

INTERPRETED = {
    kernel.name: kernel._replace(mix=functools.partial(kernel.mix, interpret=True))
    for kernel in KERNELS.values()
}
