"""The journal, which is the record of a run, and the CSV that is derived from it."""
