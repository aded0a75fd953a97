"""A pytest plugin, for every folder of tests that needs a daemon."""

import socket
import subprocess
from pathlib import Path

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


@pytest.fixture
def small_disk(tmp_path):
    """Starts a daemon on a disk of 8 MiB, which only it and `daemon.disk` see, and which outlasts it."""
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["unshare", "-rm", "sh", "-c", f"mount -t tmpfs -o size=8m none {disk} && echo && exec cat"]
    with subprocess.Popen(mount, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user may not mount a small disk")

        def start(serve, **settings):
            launcher = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
            daemon = serve(launcher=launcher, data_dir=disk, **settings)
            daemon.disk = Path(f"/proc/{holder.pid}/root{disk}")
            return daemon

        yield start
