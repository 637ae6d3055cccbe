"""Whether a run was worth it: probes of one model, and comparisons of several recipes."""
