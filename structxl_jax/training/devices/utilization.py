"""What the hardware can do: the peak FLOPs of chips, for utilization, and whether a CPU has bfloat16."""

import re
from pathlib import Path

# Dense bfloat16 TFLOP/s of one JAX device, by the start of its `device_kind`. The first match counts.
PEAK_TERAFLOPS = {
    "TPU v4 lite": None,
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5e": 197,
    "TPU v5": 459,
    "TPU v6 lite": 918,
    "TPU v6e": 918,
    "NVIDIA A100": 312,
    "NVIDIA H100 80GB HBM3": 989,
    "NVIDIA H200 NVL": None,
    "NVIDIA H200": 989,
}
_CPU_INFO = Path("/proc/cpuinfo")


def peak_flops(device_kind: str) -> float | None:
    """FLOPs a second, or None for a chip whose peak we do not know."""
    teraflops = next((peak for kind, peak in PEAK_TERAFLOPS.items() if device_kind.startswith(kind)), None)
    return teraflops * 1e12 if teraflops else None


def multiplies_bfloat16() -> bool:
    """Without these instructions, bfloat16 is widened for every product, and saves no time."""
    return _CPU_INFO.exists() and bool(re.search(r"\b(avx512|amx)_bf16\b", _CPU_INFO.read_text()))
