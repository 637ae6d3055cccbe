"""The steps of `data.prepare`."""
