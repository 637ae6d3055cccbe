"""The run directory: its description, checkpoints, lock and logs; and folders of several runs."""
