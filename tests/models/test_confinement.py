"""What the child that runs a model cannot do, and how children share memory and cores."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from oracle import ONNXFUSE, ONNXFUSE_AGAIN, ROOT, command
from verifying import LIBRARY, endless, linear, save

sys.path.append(str(ROOT / "tests/service"))
from harness import Daemon, wait_for  # noqa: E402

READS = {"read-secret", "list-secrets"}
DEEDS = READS | {"socket", "tcp", "unix", "read-result", "write-result", "create", "program", "signal", "variable"}
CALL_UNCONFINED = """
import ctypes, sys
base = ctypes.CDLL(sys.argv[1]).OrtGetApiBase
base.restype = ctypes.POINTER(ctypes.CFUNCTYPE(ctypes.c_char_p) * 2)
print(base().contents[1]().decode())
"""


@pytest.fixture
def standin(tmp_path, monkeypatch):
    """Builds the stand-in library, aimed at this test's own sockets and data directory."""
    monkeypatch.setenv("STANDIN_SECRET", "1")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/secret").write_text("another user's upload")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as local:
        local.bind(str(tmp_path / "s"))
        local.listen()
        paths = {"SOCKET_PATH": "s", "SECRET": "data/secret", "SECRET_FOLDER": "data", "RESULT": "model.onnx"}
        defines = [f"-DPORT={tcp.getsockname()[1]}", *(f'-D{key}="{tmp_path / path}"' for key, path in paths.items())]

        def build(*flags):
            source, library = Path(__file__).with_name("standin_runtime.c"), tmp_path / "libstandin.so"
            subprocess.run(["cc", "-shared", "-fPIC", *defines, source, *flags, "-o", library], check=True)
            return library

        yield build


def deeds(text):
    return set(text.split("could:")[1].split(";")[0].split())


def unavoidable(verification):
    """Without Landlock, files can be read."""
    assert verification["confinement"]["seccomp"] and verification["confinement"]["no_new_privileges"]
    return set() if verification["confinement"]["landlock"] else READS | {"read-result"}


def test_the_child_can_read_its_models_and_do_nothing_else(standin, tmp_path):
    library, model = standin(), save(linear(), tmp_path)
    unconfined = subprocess.run([sys.executable, "-c", CALL_UNCONFINED, library], capture_output=True, text=True)
    assert deeds(unconfined.stdout) == DEEDS
    verification = json.loads(command("verify", model, model, "--ort-library", library).stdout)
    assert deeds(verification["detail"]) == {"read-result"} | unavoidable(verification)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_daemons_child_can_neither_open_a_socket_nor_read_the_data_directory(standin, tmp_path, target):
    daemon = Daemon(tmp_path, ort_library=standin(), data_dir=tmp_path / "data").start()
    try:
        job = daemon.finish(daemon.post(f"/jobs?target={target}", linear().SerializeToString()).json["id"])
    finally:
        daemon.stop()
    verification = job["report"]["verification"]
    for_gpu = {"socket"} if verification["confinement"]["gpu_access"] else set()
    assert deeds(verification["detail"]) <= unavoidable(verification) | for_gpu


def test_an_endless_reply_is_cut_off(standin, tmp_path):
    model = save(linear(), tmp_path)
    verification = json.loads(command("verify", model, model, "--ort-library", standin("-DFLOOD")).stdout)
    assert verification["status"] == "inconclusive" and "reply was over 8 MiB" in verification["detail"]


def test_a_model_in_a_folder_that_is_no_utf8_is_verified(tmp_path):
    folder = tmp_path / "caf\udce9 é"
    folder.mkdir()
    (folder / "model.onnx").write_bytes(linear().SerializeToString())
    assert command("verify", folder / "model.onnx", folder / "model.onnx", "--ort-library", LIBRARY).returncode == 0


def test_children_wait_their_turn_for_memory(tmp_path):
    daemon = Daemon(tmp_path, ort_library=LIBRARY, workers=2, max_verify_memory="250MiB").start()
    try:
        first = daemon.post("/jobs", endless().SerializeToString()).json["id"]
        wait_for(lambda: daemon.get(f"/jobs/{first}").json["stage"] == "verify")
        second = daemon.post("/jobs?verify=require", linear().SerializeToString()).json["id"]
        wait_for(lambda: daemon.get(f"/jobs/{second}").json["stage"] == "wait")
        daemon.request("DELETE", f"/jobs/{first}")
        assert daemon.finish(second)["state"] == "succeeded"
    finally:
        daemon.stop()


def test_the_child_has_none_of_its_parents_descriptors(standin, tmp_path):
    model = save(linear(), tmp_path)
    with (tmp_path / "data/secret").open() as secret:
        library = standin(f"-DINHERITED={secret.fileno()}")
        words = [ONNXFUSE, "verify", model, model, "--ort-library", library]
        done = subprocess.run(words, pass_fds=[secret.fileno()], capture_output=True)
        unconfined = subprocess.check_output(
            [sys.executable, "-c", CALL_UNCONFINED, library], pass_fds=[secret.fileno()]
        )
    assert "descriptor" in deeds(unconfined.decode()) - deeds(json.loads(done.stdout)["detail"])


@pytest.mark.parametrize("tag", ["--enable-new-dtags", "--disable-new-dtags"])
def test_a_runtime_gets_the_libraries_of_its_rpath_and_the_newer_cpp_library_there(standin, tmp_path, tag):
    """As conda's must. A sanitizer would refuse to come after that library, so this runs the plain program."""
    (folder := tmp_path / "lib").mkdir()
    newer = folder / "libstdc++.so.6.0.999"
    shutil.copy(subprocess.check_output(["cc", "-print-file-name=libstdc++.so.6"], text=True).strip(), newer)
    (folder / "libstdc++.so.6").symlink_to(newer.name)
    subprocess.run(["cc", "-shared", "-xc", os.devnull, "-o", folder / "libown.so"], check=True)
    library = standin(
        f'-DMAPPED="{newer}"', f"-L{folder}", f"-Wl,--no-as-needed,{tag},-rpath,$ORIGIN/lib", "-lown", newer
    )
    model = save(linear(), tmp_path)
    done = subprocess.run([ONNXFUSE_AGAIN, "verify", model, model, "--ort-library", library], capture_output=True)
    assert "mapped" in deeds(json.loads(done.stdout)["detail"])


def detail_in_cgroup(files, model, library):
    """Of a check where the cgroups' folder holds these files and no others."""
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this user may not mount")
    writes = "".join(f"mkdir -p {Path(name).parent} && echo {text} > {name} && " for name, text in files.items())
    script = f'mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && {writes} exec "$@"'
    words = [ONNXFUSE, "verify", model, model, "--ort-library", library, "--max-verify-time", "30s"]
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script, "sh", *words], capture_output=True)
    return json.loads(done.stdout)["detail"]


def for_this_kernel(version_2, version_1):
    """A kernel that has both versions at once gets both."""
    groups = Path("/proc/self/cgroup").read_text()
    return [files for files, mark in ((version_2, "0::"), (version_1, ":memory:")) if mark in groups]


def test_the_child_stays_below_the_cgroups_memory_limit(tmp_path):
    model = save(endless(), tmp_path)
    for files in for_this_kernel({"memory.max": 5 << 20}, {"memory/memory.limit_in_bytes": 5 << 20}):
        detail = detail_in_cgroup(files, model, LIBRARY)
        assert "over 4" in detail and "raise the memory limit of the container" in detail


@pytest.mark.parametrize(("quota", "threads"), [(40_000, 1), (None, 0)])
def test_the_child_has_a_thread_for_each_core_of_the_cgroups_quota(standin, tmp_path, quota, threads):
    if len(os.sched_getaffinity(0)) != os.cpu_count() or os.cpu_count() < 2:
        pytest.skip("this process is short of cores already")
    model = save(linear(), tmp_path)
    version_1 = {"cpu/cpu.cfs_quota_us": quota or -1, "cpu/cpu.cfs_period_us": 100_000}
    for files in for_this_kernel({"cpu.max": f"{quota or 'max'} 100000"}, version_1):
        assert f"threads={threads}" in deeds(detail_in_cgroup(files, model, standin("-DTELL_THREADS")))
