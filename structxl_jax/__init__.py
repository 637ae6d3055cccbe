"""StructXL: pretrain XLNet, StructBERT and their combination in JAX."""
