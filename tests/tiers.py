"""A pytest plugin for the three tiers: `--fast`, the usual one, and `--all`."""

import pytest


def pytest_addoption(parser):
    group = parser.getgroup("tiers")
    group.addoption("--fast", action="store_true", help="leave out the tests that are marked slow")
    group.addoption("--all", action="store_true", help="add the tests that are marked full, and sample nothing")


def pytest_configure(config):
    if config.getoption("--fast") and config.getoption("--all"):
        raise pytest.UsageError("--fast and --all are different tiers; choose one")
    config.addinivalue_line("markers", "slow: left out by --fast")
    config.addinivalue_line("markers", "full: runs only under --all")


def pytest_collection_modifyitems(config, items):
    unwanted = set() if config.getoption("--all") else {"full", "slow"} if config.getoption("--fast") else {"full"}
    kept, dropped = [], []
    for item in items:
        (dropped if unwanted & {mark.name for mark in item.iter_markers()} else kept).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


@pytest.fixture(scope="session")
def sampled(pytestconfig):
    """Gives all of a list under --all, and otherwise one item in each `stride`.

    Tests that sample the same list cover more of it between them if each has its own `start`.
    """

    def share(items, stride, start=0):
        items = list(items)
        return items if pytestconfig.getoption("--all") else items[start % stride :: stride] or items[:1]

    return share
