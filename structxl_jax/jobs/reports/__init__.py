"""One HTML page that shows one run, or several side by side."""
