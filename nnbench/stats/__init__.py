"""Intervals, ratios and change points. Nothing here knows what was measured."""
