"""Convolutions that are not one plain product."""
