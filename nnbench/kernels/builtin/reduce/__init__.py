"""Reductions over any axes, and what is built on them."""
