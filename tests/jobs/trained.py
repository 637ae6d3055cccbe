from types import SimpleNamespace


def trained(architecture, length=None, has_token_head=True):
    """As much of a model as a config is fitted to."""
    length = length or architecture.fitted_length(512)
    return SimpleNamespace(
        name="the-model", config=architecture, trained_length=length, has_token_head=has_token_head
    )
