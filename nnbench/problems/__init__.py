"""What is computed: an op or a model, with its inputs and its reference. Nothing here knows a backend."""
