"""Reading documents, splitting sentences and tokenizing. No JAX."""
