"""Hugging Face and StructBERT checkpoints, in (`load.load_model`) and out (`export.export`)."""
