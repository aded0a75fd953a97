"""PostgreSQL as its operators set it up, and as earlier releases left it."""

import contextlib
import socket
import socketserver
import subprocess
import threading

import pytest
import released
from harness import PLAIN, PROGRAM, slow_archive, wait_for
from length import only_in_full

MODEL = PLAIN.read_bytes()
SERIALIZABLE = "%20-cdefault_transaction_isolation%3Dserializable"


@contextlib.contextmanager
def holding(space, lock):
    """Another program's transaction, which lasts as long as the block."""
    command = [space.postgres.programs / "psql", "-XAtq", space.settings["database_url"]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as session:
        print(f"BEGIN; {lock}; SELECT 'held';", file=session.stdin, flush=True)
        assert "held\n" in iter(session.stdout.readline, "")
        yield


def count_waiting(space):
    return int(space.sql("SELECT count(*) FROM pg_locks WHERE NOT granted")[0])


@pytest.mark.parametrize("archive", released.REPLICA_ARCHIVES, ids=lambda path: path.name)
def test_a_database_and_a_bucket_of_each_released_format_open_whole(silent_url, replica, space, tmp_path, archive):
    data, answers = released.unpack(archive, tmp_path)
    url = space.postgres.url.removesuffix("postgres") + space.name
    space.postgres.run(f"CREATE DATABASE {space.name}")
    space.postgres.run((data / "database.sql").read_text(), url)
    for path in (data / "objects").iterdir():
        assert space.minio.call("PUT", space.path(path.name), "-T", path) == b""

    daemon = replica(database_url=url, lease="0.5s", **released.settings(silent_url))
    released.check_whole(daemon, answers)
    wait_for(lambda: [entry for entry in daemon.log() if entry["event"] == "reclaimed"])


def test_replicas_that_start_together_migrate_once_and_a_later_format_is_refused(refused_start, space, tmp_path):
    settings = space.settings | {"database_url": space.settings["database_url"] + SERIALIZABLE}
    command = [PROGRAM, "serve", "--listen=127.0.0.1:0", *(f"--{name}={value}" for name, value in settings.items())]
    with contextlib.ExitStack() as stack:
        with holding(space, "SELECT pg_advisory_xact_lock(1869508216, 1)"):
            daemons = []
            for name in "abc":
                daemon = subprocess.Popen([*command, f"--data-dir={tmp_path / name}"], stderr=subprocess.PIPE)
                daemons.append(stack.enter_context(daemon))
                stack.callback(daemon.terminate)
            wait_for(lambda: count_waiting(space) == len(daemons))
        first_lines = [daemon.stderr.readline() for daemon in daemons]
    assert all(b'"listening"' in line for line in first_lines), first_lines

    space.sql("INSERT INTO onnxfuse_formats DEFAULT VALUES")
    assert "newer onnxfuse" in refused_start()


def test_the_queue_keeps_its_bound_whatever_the_default_isolation(replica, space):
    daemon = replica(database_url=space.settings["database_url"] + SERIALIZABLE, max_queue=1)
    blocker = daemon.submit(slow_archive(30_000))
    wait_for(lambda: daemon.job(blocker)["state"] == "running")
    with contextlib.closing(daemon.connect()) as one, contextlib.closing(daemon.connect()) as two:
        with holding(space, "SELECT pg_advisory_xact_lock(1869508216, 2)"):
            for client in one, two:
                client.request("POST", "/jobs", b"small")
            wait_for(lambda: count_waiting(space) == 2)
        assert sorted(client.getresponse().status for client in (one, two)) == [202, 429]


def test_a_locked_table_is_an_outage_that_costs_no_connections(replica, space):
    daemon = replica(database_url=f"{space.settings['database_url']}&application_name={space.name}")
    with holding(space, "LOCK TABLE jobs"):
        wait_for(lambda: daemon.get("/readyz").status == 503)
        (outage,) = wait_for(lambda: [entry for entry in daemon.log() if entry["event"] == "database"])
        assert "lock timeout" in outage["detail"]  # the server gave up, and so keeps nothing
        assert len(space.sql(f"SELECT pid FROM pg_stat_activity WHERE application_name = '{space.name}'")) <= 7
    wait_for(lambda: daemon.post("/optimize", MODEL).status == 200)


@only_in_full
def test_a_database_that_hangs_holds_up_no_stop(replica, space):
    daemon = replica()
    job = daemon.submit(slow_archive(30_000))
    wait_for(lambda: daemon.job(job)["state"] == "running")
    with space.postgres.frozen():
        daemon.process.terminate()
        status, daemon.process = daemon.process.wait(10), None  # what a supervisor is told to allow
    assert status == 0


class DropNotices(socketserver.BaseRequestHandler):
    """Passes on all but the server's notifications, as a pooler in transaction mode does."""

    def pass_requests(self, upstream):
        with contextlib.suppress(OSError):
            while data := self.request.recv(1 << 16):
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_WR)

    def handle(self):
        with socket.create_connection(self.server.upstream) as upstream, upstream.makefile("rb") as answers:
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            threading.Thread(target=self.pass_requests, args=(upstream,), daemon=True).start()
            with contextlib.suppress(OSError):
                while head := answers.read(5):
                    message = head + answers.read(int.from_bytes(head[1:]) - 4)
                    if not message.startswith(b"A"):
                        self.server.messages.append(message)
                        self.request.sendall(message)


def test_a_replica_that_hears_no_notices_says_so_and_polls(replica, space):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), DropNotices) as pooler:
        pooler.upstream, pooler.messages, pooler.daemon_threads = ("127.0.0.1", space.postgres.port), [], True
        threading.Thread(target=pooler.serve_forever, args=(0.05,), daemon=True).start()
        url = space.settings["database_url"].replace(f":{space.postgres.port}/", f":{pooler.server_address[1]}/")
        direct = replica(lease="1h")
        job = direct.submit(slow_archive(30_000))
        wait_for(lambda: direct.job(job)["state"] == "running")
        pooled = replica(database_url=url + "&sslmode=disable&gssencmode=disable")
        with contextlib.closing(pooled.connect()) as waiter:
            waiter.request("GET", f"/jobs/{job}?wait=4.9")  # by itself, such a wait reads the job three times
            wait_for(lambda: sum(job.encode() in message for message in pooler.messages) > 4)
        wait_for(lambda: "no_notices" in pooled.log_path.read_text())
        assert "no_notices" not in direct.log_path.read_text()
        pooled.stop()
        pooler.shutdown()
