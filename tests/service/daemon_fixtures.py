"""A pytest plugin, for every folder of tests that needs a daemon."""

import socket

import pytest
from harness import PLAIN, Daemon, optimize


@pytest.fixture
def serve(tmp_path):
    """Starts daemons, each of which must stop cleanly when the test ends."""
    daemons = []

    def start(**settings):
        folder = tmp_path / f"daemon{len(daemons)}"
        folder.mkdir()
        daemons.append(Daemon(folder, **settings))
        return daemons[-1].start()

    yield start
    for daemon in daemons:
        daemon.stop()


@pytest.fixture
def silent_url():
    """A server that accepts connections and says nothing."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        yield f"http://127.0.0.1:{silent.getsockname()[1]}"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """One daemon with the default settings for a whole module."""
    shared = Daemon(tmp_path_factory.mktemp("daemon")).start()
    yield shared
    shared.stop()


@pytest.fixture(scope="session")
def optimized_plain(tmp_path_factory):
    return optimize(PLAIN, tmp_path_factory.mktemp("expected") / "model.onnx")
