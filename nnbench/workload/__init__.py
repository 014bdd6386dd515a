"""From YAML and CSV files, sweeps and overrides to cases."""
