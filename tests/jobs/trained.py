from types import SimpleNamespace


def trained(architecture, length=None):
    """As much of a model as a config is fitted to."""
    return SimpleNamespace(
        name="the-model", config=architecture, trained_length=length or architecture.fitted_length(512)
    )
