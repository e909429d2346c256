"""The fixtures. pytest finds them once the package is installed."""

from collections.abc import Iterator

import pytest

from tidelock.server import Clock, Server


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "tidelock(*flags): flags for this test's tidelock_server")


@pytest.fixture
def tidelock_server(request: pytest.FixtureRequest) -> Iterator[Server]:
    """An empty server for this test alone."""
    # A later flag wins, so the test's own mark comes after those of its module and class.
    marks = reversed(list(request.node.iter_markers("tidelock")))
    flags = [flag for mark in marks for flag in mark.args]
    with Server(*flags, test_clock="tidelock_clock" in request.fixturenames) as server:
        yield server


@pytest.fixture
def tidelock_clock(tidelock_server: Server) -> Clock:
    """Makes the time of tidelock_server stand still, until the test moves it."""
    return tidelock_server.clock
