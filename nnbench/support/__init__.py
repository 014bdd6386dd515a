"""Files, schemas, errors and the host: what every other layer may use."""
