"""What `structxl_jax.load` returns: a model applied to texts of any length."""
