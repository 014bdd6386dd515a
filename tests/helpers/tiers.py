"""A pytest plugin for the three tiers: `--fast`, the usual one, and `--all`. `--gpu` runs what none of them has."""

import pytest


def pytest_addoption(parser):
    group = parser.getgroup("tiers")
    group.addoption("--fast", action="store_true", help="leave out the tests that are marked slow")
    group.addoption("--all", action="store_true", help="add the tests that are marked full, and sample nothing")
    group.addoption("--gpu", action="store_true", help="run only the tests that need an NVIDIA GPU")


def pytest_configure(config):
    if config.getoption("--fast") and config.getoption("--all"):
        raise pytest.UsageError("--fast and --all are different tiers; choose one")
    config.addinivalue_line("markers", "slow: left out by --fast")
    config.addinivalue_line("markers", "full: runs only under --all")
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU, and runs only under --gpu")


def pytest_collection_modifyitems(config, items):
    unwanted = set() if config.getoption("--all") else {"full", "slow"} if config.getoption("--fast") else {"full"}
    kept, dropped = [], []
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        (dropped if unwanted & marks or ("gpu" in marks) != config.getoption("--gpu") else kept).append(item)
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
