"""Element types, storage formats and layouts."""
