"""The encoder and its heads: no I/O and no mesh.

An array's name ends in its shape, here and in the rest of the package:

    B  rows of the batch       L  tokens of a row           M  positions of the memory
    Q  queries                 K  keys: memory, then row    T  relative distances
    P  targets                 R  positions that a head reads
    N  layers                  D  width                     V  vocabulary
    H  heads                   E  width of a head           C  classes, or a question's options
    W  words or windows        S  spans                     G  tokens of a shuffled span

A module that needs another meaning says so.
"""
