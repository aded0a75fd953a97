"""Runs the real program, which $ONNXFUSE names, and talks to its daemon on loopback."""

import gzip
import http.client
import io
import json
import os
import signal
import subprocess
import tarfile
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = str(ROOT / os.environ.get("ONNXFUSE", "build/onnxfuse"))
EXPORTS = ROOT / "tests/fixtures/exports"
PLAIN = EXPORTS / "bert.t457-sdpa/model.onnx"
ENCODER = EXPORTS / "bart-encoder.t457-sdpa/model.onnx"
DECODER = EXPORTS / "bart-decoder.t457-sdpa/model.onnx"
EXTERNAL = EXPORTS / "bart-encoder.t457-sdpa-external/model.onnx"
FINISHED = {"succeeded", "failed", "cancelled"}


def run(*words, **options):
    return subprocess.run([PROGRAM, *map(str, words)], capture_output=True, text=True, timeout=60, **options)


def optimize(source, output, *flags):
    """The bytes that the command line makes of a model."""
    done = run("optimize", source, "-o", output, *flags)
    assert done.returncode == 0, done.stderr
    return Path(output).read_bytes()


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def external_files(folder=""):
    return {folder + name: (EXTERNAL.parent / name).read_bytes() for name in ("model.onnx", "model.onnx.data")}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def read_files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def make_tar(files, *more_members, mode="w"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        for member in more_members:
            archive.addfile(member)
    return packed.getvalue()


def make_zip(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def make_form(files):
    """A multipart body and its headers."""
    head = '--edge\r\nContent-Disposition: form-data; name="file"; filename="{}"\r\n\r\n'
    parts = b"".join(head.format(name).encode() + content + b"\r\n" for name, content in files.items())
    return parts + b"--edge--\r\n", {"Content-Type": "multipart/form-data; boundary=edge"}


def read_tar(content):
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def make_certificate(folder):
    """The files of one for 127.0.0.1 that is its own authority, and of its key."""
    cert, key = folder / "cert.pem", folder / "cert.key"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    return cert, key


def slow_archive(megabytes, name="._clutter"):
    """A small tar.gz with a model, and a file of zeros that takes a while to get through."""
    zeros = tarfile.TarInfo(name)
    zeros.size = megabytes << 20
    rest = gzip.compress(make_tar({"model.onnx": PLAIN.read_bytes()}))
    return gzip.compress(zeros.tobuf()) + gzip.compress(bytes(1 << 20)) * megabytes + rest


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def problem(self):
        return self.status, self.json["code"]


class Daemon:
    """Settings are keyword arguments. A restart keeps the port and the data directory."""

    def __init__(self, folder, launcher=(), **settings):
        self.folder, self.launcher = folder, launcher
        self.data = folder / "data"
        self.log_path = folder / "daemon.log"
        self.settings = {"listen": "127.0.0.1:0", "data_dir": self.data, "drain_timeout": 0, **settings}
        self.process = None

    def start(self, **changes):
        self.settings.update(changes)
        flags = [f"--{name}={value}" for name, value in self.settings.items()]
        with self.log_path.open("a") as log:
            offset = log.tell()
            self.process = subprocess.Popen([*self.launcher, PROGRAM, "serve", *flags], stderr=log)

        def listening():
            assert self.process.poll() is None, self.log_path.read_text()
            return [entry for entry in self.log(offset) if entry["event"] == "listening"]

        self.url = wait_for(listening)[0]["url"]
        self.settings["listen"] = self.url.split("//")[1]
        return self

    def stop(self):
        if self.process:
            self.process.terminate()
            status, self.process = self.process.wait(60), None
            assert status == 0, self.complaints()

    def kill(self):
        self.process.kill()
        status, self.process = self.process.wait(), None
        assert status == -signal.SIGKILL

    def complaints(self):
        """What is not a log entry, such as a sanitizer's report."""
        return "\n".join(line for line in self.log_path.read_text().splitlines() if not line.startswith("{"))

    def log(self, offset=0):
        lines = self.log_path.read_bytes()[offset:].split(b"\n")[:-1]
        assert all(line.startswith(b"{") for line in lines), self.complaints()
        return [json.loads(line) for line in lines]

    def connect(self):
        return http.client.HTTPConnection(self.settings["listen"], timeout=120, blocksize=1 << 20)

    def request(self, method, path, body=None, headers=None):
        connection = self.connect()
        try:
            connection.request(method, path, body, headers or {})
            answer = connection.getresponse()
            return Response(answer.status, answer.headers, answer.read())
        finally:
            connection.close()

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, body, headers=None):
        return self.request("POST", path, body, headers)

    def submit(self, body):
        answer = self.post("/jobs", body)
        assert answer.status == 202, answer.body
        return answer.json["id"]

    def job(self, job_id):
        return self.get(f"/jobs/{job_id}").json

    def jobs(self):
        return self.get("/jobs?limit=1000").json["jobs"]

    def finish(self, job_id):
        job = self.get(f"/jobs/{job_id}?wait=100").json
        assert job["state"] in FINISHED, job
        return job

    def status(self, name):
        """A number from /proc/PID/status, such as VmHWM in KiB."""
        fields = dict(line.split(":", 1) for line in Path(f"/proc/{self.process.pid}/status").read_text().splitlines())
        return int(fields[name].split()[0])

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))


def reported_nodes(model):
    """How many a report counts, which leaves out the guard against WebGPU."""
    return sum(not node.output[0].startswith("onnxfuse.guard.") for node in model.graph.node)
