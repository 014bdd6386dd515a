"""Reads LiteRT models."""
