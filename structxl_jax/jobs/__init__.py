"""One module a command. Its function of the same name is the Python API, and what `cli` calls."""
