"""Reads ck-nntest's datasets."""
