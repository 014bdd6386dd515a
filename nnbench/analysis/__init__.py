"""Answers from results: which backend is fastest, and what changed."""
