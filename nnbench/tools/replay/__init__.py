"""Repeats the rows of a result with the same cases, options and kernel settings. It runs only code that it is given."""
