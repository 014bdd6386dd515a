"""Measures the ceilings that bound any kernel on a device."""
