"""The commands that build on a run: A/B tests, debugging, peaks, type conversions and clusters."""
