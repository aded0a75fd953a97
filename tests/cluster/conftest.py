import pytest
from backends import PASSWORD, SECRET_KEY, Space, backends
from faulty_store import FaultyStore
from harness import run


@pytest.fixture(scope="session")
def servers():
    with backends() as started:
        yield started


@pytest.fixture
def space(servers):
    return Space(*servers)


@pytest.fixture
def replica(space, serve):
    """Starts replicas that share one space. None may log a credential."""
    started = []

    def start(**settings):
        started.append(serve(**{"workers": 1, "lease": "2s", **space.settings, **settings}))
        return started[-1]

    yield start
    for daemon in started:
        assert not any(secret in daemon.log_path.read_text() for secret in (PASSWORD, SECRET_KEY))


@pytest.fixture
def refused_start(space, tmp_path):
    """Gives what a replica says that does not start."""

    def start(**settings):
        flags = [f"--{name}={value}" for name, value in (space.settings | settings).items()]
        done = run("serve", "--listen=127.0.0.1:0", f"--data-dir={tmp_path / 'refused'}", *flags)
        assert done.returncode in (1, 2) and "hush" not in done.stderr, done.stderr
        return done.stderr

    return start


@pytest.fixture
def faulty(space):
    with FaultyStore(space.minio.port) as store:
        yield store
        store.shutdown()
