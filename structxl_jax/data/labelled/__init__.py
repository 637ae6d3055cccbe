"""Labelled examples: from files as people have them to batches."""
