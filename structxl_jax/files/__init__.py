"""Opens users' files, and reads their records. Corpora and labelled data both go through it."""
