"""The backends that work through an agent, and the agent's side of each in C."""
