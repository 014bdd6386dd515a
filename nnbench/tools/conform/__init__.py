"""Checks a device's type conversions against an exact reference."""
