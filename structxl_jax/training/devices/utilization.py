"""Model FLOPs utilization: the FLOPs that a step needs, over what the chips could do in its time.

Recomputation is not counted as needed, so rematerialization lowers the figure.
"""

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


def peak_flops(device_kind: str) -> float | None:
    """FLOPs a second, or None for a chip whose peak we do not know."""
    teraflops = next((peak for kind, peak in PEAK_TERAFLOPS.items() if device_kind.startswith(kind)), None)
    return teraflops * 1e12 if teraflops else None
