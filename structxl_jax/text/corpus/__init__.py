"""Finds the files of a corpus, decides their formats and reads their documents."""
