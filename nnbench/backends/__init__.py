"""One adapter for each API or library. Only workers import them, so the parent never loads a driver."""
