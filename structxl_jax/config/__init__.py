"""The config keys, and how a recipe, a model, a stored run and overrides become one config. No JAX."""
