"""Problems whose specification is a PyTorch function or module."""
