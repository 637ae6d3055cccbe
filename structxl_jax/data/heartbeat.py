"""Counts the batches that this process has trained on or scored. The watchdog reads the count."""

beats = 0


def beat() -> None:
    global beats
    beats += 1
