"""Backends whose work is done by an agent, which may be on another machine."""
