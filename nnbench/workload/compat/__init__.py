"""Other tools' names for nnbench's parameters and options."""
