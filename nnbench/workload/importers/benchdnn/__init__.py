"""Reads benchdnn's problem files."""
