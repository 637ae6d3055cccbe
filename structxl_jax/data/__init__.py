"""The token store, and the order and batches that are drawn from it. NumPy, no JAX."""
