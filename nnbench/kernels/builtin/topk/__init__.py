"""The largest elements of each row."""
