"""A real PostgreSQL and a real S3 server, on loopback and in a temporary folder."""

import contextlib
import glob
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
MINIO = ROOT / os.environ.get("MINIO", "build/minio/bin/minio")
BUCKET = "onnxfuse"
S3_DOMAIN = "s3.localhost"  # libcurl takes any name below localhost for loopback, and asks no resolver
PASSWORD, KEY_ID, SECRET_KEY = "pg-hush-hush", "onnxfuse-tests", "s3-hush-hush"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, cwd=self.folder, **self.options)
        deadline = time.monotonic() + 60
        while not self.answers():
            assert self.process.poll() is None and time.monotonic() < deadline, (self.folder / "log").read_text()
            time.sleep(0.05)
        return self

    @contextlib.contextmanager
    def frozen(self):
        """It keeps its connections, and answers none."""
        pid = self.process.pid
        os.kill(pid, signal.SIGSTOP)
        children = [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
        try:
            for child in children:
                os.kill(child, signal.SIGSTOP)
            yield
        finally:
            for each in [*children, pid]:
                os.kill(each, signal.SIGCONT)

    def crash(self):
        self.process.send_signal(self.deadly_signal)
        self.process.wait()


class Postgres(Server):
    deadly_signal = signal.SIGQUIT  # it ends at once, and recovers from its log at the next start

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"postgresql://onnxfuse:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self.programs = Path(max(glob.glob("/usr/lib/postgresql/*/bin")))
        self.options = {"user": "nobody"} if os.getuid() == 0 else {}  # it refuses to run as root
        folder.mkdir()
        (folder / "password").write_text(PASSWORD)
        if self.options:
            shutil.chown(folder, "nobody")
        setup = ["-D", "data", "-U", "onnxfuse", "--pwfile=password", "--auth=md5", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run([self.programs / "initdb", *setup], cwd=folder, check=True, capture_output=True, **self.options)
        self.command = [self.programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]

    def psql(self, text, url=None):
        command = [self.programs / "psql", "-XAtq", url or self.url, "-c", text]
        return subprocess.run(command, capture_output=True, text=True)

    def answers(self):
        return self.psql("SELECT 1").returncode == 0

    def run(self, text, url=None):
        done = self.psql(text, url)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()


class Minio(Server):
    deadly_signal = signal.SIGKILL

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        folder.mkdir()
        self.command = [MINIO, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", "data"]
        quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
        owner = {"HOME": str(folder), "MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET_KEY}
        self.options = {"env": quiet | owner | {"MINIO_DOMAIN": S3_DOMAIN}}

    def call(self, method, path, *flags, service="s3"):
        signing = ["--aws-sigv4", f"aws:amz:us-east-1:{service}", "-u", f"{KEY_ID}:{SECRET_KEY}"]
        if service == "s3":
            signing += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        command = ["curl", "-s", "--noproxy", "*", "-X", method, *signing, *flags, self.url + path]
        return subprocess.run(command, capture_output=True).stdout

    def answers(self):
        return b"BucketAlreadyOwnedByYou" in self.call("PUT", f"/{BUCKET}")

    def find(self, query, element):
        return [found.text for found in ElementTree.fromstring(self.call("GET", query)).findall(f".//{{*}}{element}")]

    def temporary_credentials(self):
        answer = self.call("POST", "/", "-d", "Action=AssumeRole&Version=2011-06-15", service="sts")
        names = {
            "ACCESS_KEY_ID": "AccessKeyId",
            "SECRET_ACCESS_KEY": "SecretAccessKey",
            "SESSION_TOKEN": "SessionToken",
        }
        return {
            f"AWS_{name}": ElementTree.fromstring(answer).find(f".//{{*}}{tag}").text for name, tag in names.items()
        }


class Space:
    """A schema and a prefix that no other test uses."""

    def __init__(self, postgres, minio):
        self.postgres, self.minio, self.name = postgres, minio, "t" + secrets.token_hex(6)
        postgres.run(f"CREATE SCHEMA {self.name}")
        self.settings = {
            "database_url": f"{postgres.url}?options=-csearch_path%3D{self.name}",
            "object_store": f"s3://{BUCKET}/{self.name}",
            "s3_endpoint": minio.url,
        }

    def sql(self, text):
        return self.postgres.run(f"SET search_path = {self.name}; {text}")

    def path(self, name):
        return f"/{BUCKET}/{self.name}/{name}"

    def objects(self):
        names, listing = [""], f"/{BUCKET}?list-type=2&prefix={self.name}%2F&start-after={self.name}%2F"
        while page := self.minio.find(listing + names[-1], "Key"):
            names += [key.split("/")[1] for key in page]
        return set(names[1:])

    def open_uploads(self, name):
        return self.minio.find(f"/{BUCKET}?prefix={self.name}%2F{name}&uploads=", "UploadId")


@contextlib.contextmanager
def backends():
    """Also replaces any AWS credentials in the environment by those of this S3 server.

    A call that strays from loopback, as to one of Amazon's own addresses, goes to a proxy that is not there.
    """
    for name in [name for name in os.environ if name.startswith(("AWS_", "PG")) or name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ.update(AWS_ACCESS_KEY_ID=KEY_ID, AWS_SECRET_ACCESS_KEY=SECRET_KEY)
    os.environ.update(all_proxy=f"http://127.0.0.1:{free_port()}", no_proxy="127.0.0.1,localhost")
    with tempfile.TemporaryDirectory(prefix="onnxfuse-backends-") as folder, contextlib.ExitStack() as stack:
        Path(folder).chmod(0o711)
        servers = Postgres(Path(folder, "postgres")), Minio(Path(folder, "minio"))
        for server in servers:
            stack.callback(server.start().crash)
        yield servers


def environment(space):
    return os.environ | {f"ONNXFUSE_{name.upper()}": value for name, value in space.settings.items()}
