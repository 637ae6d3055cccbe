"""Exact search in a user's documents: BM25, a model's vectors, their hybrid and a reranker.

N counts documents, P passages, and B the queries of a block.
"""
