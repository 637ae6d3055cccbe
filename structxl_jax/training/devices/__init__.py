"""Hosts and their devices: which take part, and what each holds."""
