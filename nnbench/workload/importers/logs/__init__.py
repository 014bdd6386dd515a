"""The layers that a library logged as a real program ran."""
