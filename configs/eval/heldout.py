"""A run's own pretraining losses, on a store's held-out documents.

structxl evaluate --config heldout --data STORE --model RUN

On the run's own store, that repeats the figures that the run ended with.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    # Keys that are not set here or on the command line keep the run's values.
    return ConfigDict()
