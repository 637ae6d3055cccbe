"""Turns the records and lines that `files` reads into the documents of a corpus."""
