"""One small module a command: the only place that reads flags or prints."""
