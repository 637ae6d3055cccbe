"""What the loop trains: a model with its losses and metrics."""
