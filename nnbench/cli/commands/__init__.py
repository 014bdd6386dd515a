"""Each command parses its arguments and calls the library."""
