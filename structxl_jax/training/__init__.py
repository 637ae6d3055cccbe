"""The step, the loop, devices, checkpoints and logs. Nothing here names a model or a task."""
