"""Inputs, references and comparators. Nothing here touches a device."""
