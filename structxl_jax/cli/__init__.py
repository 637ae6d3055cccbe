"""One module a command, which has its flags and prints its result."""
