"""Searches for a kernel's fastest settings."""
