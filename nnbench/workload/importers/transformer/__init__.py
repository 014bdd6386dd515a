"""Transformers that are described by their sizes, and have no graph."""
