"""TPU slices by name, as devices that can be compiled for with no TPU present."""

import importlib.util
import os
import re
from typing import Any, NamedTuple

from structxl_jax.errors import InputError

GIB = 2**30
FLAT = {4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}
CUBIC = {
    4: "2x2x1",
    8: "2x2x2",
    16: "2x2x4",
    32: "2x4x4",
    64: "4x4x4",
    128: "4x4x8",
    256: "4x8x8",
    512: "8x8x8",
    1024: "8x8x16",
    2048: "8x16x16",
}


class Generation(NamedTuple):
    shapes: dict[int, str]  # by the number of chips
    counted_per_chip: int  # the number in a slice's name counts cores on some generations
    hbm_limit_bytes: int  # what the compiler lets a program use


GENERATIONS = {
    "v4": Generation(CUBIC, 2, int(30.75 * GIB)),
    "v5e": Generation(FLAT, 1, int(15.75 * GIB)),
    "v5p": Generation(CUBIC, 2, int(95.74 * GIB)),
    "v6e": Generation(FLAT, 1, int(31.25 * GIB)),
}


class Slice(NamedTuple):
    generation: str
    chips: int

    @classmethod
    def named(cls, name: str, gpus: str = "") -> "Slice":
        """`gpus` are their names, for the message."""
        known = {
            f"{generation}-{chips * spec.counted_per_chip}": cls(generation, chips)
            for generation, spec in GENERATIONS.items()
            for chips in spec.shapes
        }
        spelled = re.sub("^v5litepod", "v5e", name.lower())
        if spelled in known:
            return known[spelled]
        sizes = [other for other in known if other.partition("-")[0] == spelled.partition("-")[0]]
        tpus = ", ".join(f"{generation}-N" for generation in GENERATIONS)
        cure = f"Choose from: {', '.join(sizes)}." if sizes else f"The TPUs are {tpus}. The GPUs are {gpus}."
        raise InputError(f"--topology {name}: no such TPU slice or GPU is known. {cure}")

    @property
    def hbm_limit_bytes(self) -> int:
        return GENERATIONS[self.generation].hbm_limit_bytes

    @property
    def memory_limit(self) -> int:
        return self.hbm_limit_bytes

    def devices(self, count: int = 1) -> list[Any]:
        """The chips of `count` such slices. Afterwards this process cannot use a real TPU."""
        if importlib.util.find_spec("libtpu") is None:
            raise InputError(
                "planning needs the TPU compiler. Run `pip install 'structxl-jax[tpu]'` on Linux."
            )
        # Without these, libtpu asks the cloud's metadata server, takes a lock and fills /tmp with logs.
        os.environ.update(
            TPU_SKIP_MDS_QUERY="1",
            TPU_WORKER_HOSTNAMES="localhost",
            TPU_ACCELERATOR_TYPE="v5litepod-4",
            ALLOW_MULTIPLE_LIBTPU_LOAD="1",
        )
        os.environ.setdefault("TPU_LOG_DIR", "disabled")
        import jax
        from jax.experimental import topologies

        jax.config.update("jax_platforms", "cpu")
        name = f"{self.generation}:{GENERATIONS[self.generation].shapes[self.chips]}"
        options = {"chip_config_name": "megacore"} if self.generation == "v4" else {}
        return list(topologies.get_topology_desc(name, "tpu", num_slices=count, **options).devices)
