"""Matrix products, which also serve convolutions."""
