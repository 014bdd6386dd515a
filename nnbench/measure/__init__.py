"""Sampling, meters and the summary of a row's times."""
