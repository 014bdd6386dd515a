"""Finds a failure, shrinks it, and writes it up: what `debug` and `fuzz` do."""
