"""From a model's graph to cases. The importers of every model format share this."""
