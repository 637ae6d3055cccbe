"""The only wiring: from a config to data, task, optimizer and devices."""
