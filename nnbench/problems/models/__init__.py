"""Whole models. Each file format has a module with its layers and its reference run."""
