"""Reaches a phone or a board: builds the agent for it, pushes that, and talks to it through a pipe."""
