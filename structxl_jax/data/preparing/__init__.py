"""The steps of `structxl prepare`, which `jobs/prepare.py` puts in order."""
