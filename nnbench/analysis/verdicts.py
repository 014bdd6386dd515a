"""What a comparison of two runs can say of a row."""

VERDICTS = ("broken", "slower", "removed", "fixed", "faster", "added", "unsure", "same")
"""The most pressing first."""
REGRESSIONS = ("slower", "broken")
THRESHOLD = 5.0
"""Per cent."""
