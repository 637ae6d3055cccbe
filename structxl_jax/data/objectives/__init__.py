"""What pretraining predicts, and the batches that hold it. NumPy only."""
