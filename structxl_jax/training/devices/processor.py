"""What Linux says of this machine's processor."""

import re
from pathlib import Path

_CPU_INFO = Path("/proc/cpuinfo")


def multiplies_bfloat16() -> bool:
    """Without these instructions, bfloat16 is widened for every product, and saves no time."""
    return _CPU_INFO.exists() and bool(re.search(r"\b(avx512|amx)_bf16\b", _CPU_INFO.read_text()))
