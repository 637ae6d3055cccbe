"""`structxl check`: whether this machine's devices train correctly, and how fast."""
