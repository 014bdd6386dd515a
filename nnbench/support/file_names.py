"""Names for the files that nnbench writes."""

import re


def file_name(text: str) -> str:
    """The user's text as part of a file's name, and nothing more."""
    return re.sub(r"[^\w+-]+", "_", text)[:80]
