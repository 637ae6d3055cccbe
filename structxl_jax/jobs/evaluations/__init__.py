"""One module for each thing that `evaluate`, `finetune` and `compare` can score."""
