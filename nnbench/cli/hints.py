"""Remembers what the user has been told, so that a hint is given once and not on every run."""

from contextlib import suppress

import click

from nnbench.results import store
from nnbench.support.errors import StorageError


class _ShownHint(store.Stored):
    topic: str
    state: str


def changed(topic: str, state: str) -> bool:
    """Whether the topic's state differs from when this was last asked."""
    path = store.in_cache_folder("hints.jsonl")
    if {each.topic: each.state for each in store.read_all(path, _ShownHint)}.get(topic) == state:
        return False
    with suppress(StorageError):
        store.append(path, _ShownHint(topic=topic, state=state))
    return True


def once(text: str) -> None:
    if changed(text, "told"):
        click.echo(text, err=True)
