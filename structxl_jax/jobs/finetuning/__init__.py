"""The parts of `finetune` that choose where training starts, and which step is kept."""
