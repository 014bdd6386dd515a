"""The product of a mixture of experts."""
