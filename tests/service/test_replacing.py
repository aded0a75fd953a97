"""Outputs that replace files: nothing is lost, and nothing becomes more readable."""

import itertools
import os
import re
import shutil
import stat
import subprocess

import onnx
import pytest
from harness import PLAIN, PROGRAM, external_files, optimize, read_files, run, write_files

IN_PLACE = ("optimize", "model.onnx", "-o", "model.onnx")
OTHER_GROUP = 12345


def run_under(launcher, folder, *words):
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}  # which cannot work under strace
    return subprocess.run([*launcher, PROGRAM, *words], cwd=folder, env=environment, capture_output=True, text=True)


def run_with_mount(mount, folder, *words):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this user may not mount")
    return run_under(["unshare", "-rm", "sh", "-c", f'mount {mount} && exec "$@"', "sh"], folder, *words)


def content(path):
    """The graph and its weights, wherever they lie."""
    return onnx.load(path).SerializeToString(deterministic=True)


def modes(folder):
    return {str(path.relative_to(folder)): stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")}


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def old_and_new(tmp_path):
    old = write_files(tmp_path / "old", external_files()) / "model.onnx"
    optimize(old, new := tmp_path / "new/model.onnx")
    return content(old), content(new)


@pytest.mark.parametrize("fault", ["signal=KILL", "error=EIO"])
@pytest.mark.parametrize("source", ["model.onnx", "../old/model.onnx"])
def test_a_fault_at_any_rename_leaves_the_old_model_or_the_new(tmp_path, old_and_new, fault, source):
    left = set()
    for nth in itertools.count(1):
        folder = write_files(tmp_path / str(nth), external_files())
        strace = ["strace", "-o", os.devnull, "-e", "trace=/^rename", "-e", f"inject=/^rename:{fault}:when={nth}"]
        if run_under(strace, folder, "optimize", source, "-o", "model.onnx").returncode == 0:
            break
        left.add(content(folder / "model.onnx"))
    assert left == set(old_and_new)
    assert read_files(folder) == read_files(tmp_path / "new")


@pytest.mark.parametrize("last_byte_differs", [False, True])
def test_a_repeated_command_copies_its_weights_again_only_if_they_differ(tmp_path, old_and_new, last_byte_differs):
    new = read_files(tmp_path / "new")
    weights = new["model.onnx.data"]
    write_files(tmp_path / "new", {"model.onnx.data": weights[:-1] + bytes([weights[-1] ^ last_byte_differs])})
    strace = ["strace", "-e", "trace=/^rename"]
    done = run_under(strace, tmp_path / "new", "optimize", "../old/model.onnx", "-o", "model.onnx")
    assert done.returncode == 0 and read_files(tmp_path / "new") == new
    assert bool(re.search(r'"onnxfuse-[\d-]+\.data"', done.stderr)) == last_byte_differs


def test_a_model_that_is_a_mount_point_keeps_its_weights(tmp_path):
    done = run_with_mount("--bind model.onnx model.onnx", write_files(tmp_path, external_files()), *IN_PLACE)
    assert done.returncode == 1 and "cannot write 'model.onnx'" in done.stderr
    assert read_files(tmp_path) == external_files()


@pytest.mark.parametrize(("back_up", "name"), [(shutil.copy, "model.onnx.bak"), (os.link, "backup.onnx")])
def test_a_backup_that_shares_the_data_file_is_spared(tmp_path, back_up, name):
    back_up(write_files(tmp_path, external_files()) / "model.onnx", tmp_path / name)
    before = read_files(tmp_path)
    done = run(*IN_PLACE, cwd=tmp_path)
    assert done.returncode == 1 and f"the weights of '{name}'" in done.stderr
    assert read_files(tmp_path) == before


def test_a_link_to_the_model_is_no_backup(tmp_path, old_and_new):
    (tmp_path / "old/latest.onnx").symlink_to("model.onnx")
    assert run(*IN_PLACE, cwd=tmp_path / "old").returncode == 0
    assert content(tmp_path / "old/latest.onnx") == old_and_new[1]


def test_an_unverified_lossy_result_replaces_its_original_only_when_told_to(tmp_path):
    files = {"model.onnx": PLAIN.read_bytes()}
    done = run(*IN_PLACE, "--precision=int8", cwd=write_files(tmp_path, files))
    assert "[not_verified]" in done.stderr and read_files(tmp_path) == files
    assert run(*IN_PLACE, "--precision=int8", "--verify=off", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("private", ["model.onnx", "model.onnx.data"])
def test_a_result_is_no_more_readable_than_any_file_of_its_input(tmp_path, private):
    (write_files(tmp_path / "in", external_files()) / private).chmod(0o640)
    optimize(tmp_path / "in/model.onnx", tmp_path / "out/model.onnx")
    assert modes(tmp_path / "out") == dict.fromkeys(external_files(), 0o640)


def test_what_is_replaced_keeps_its_mode(tmp_path):
    files = {"model.onnx": 0o660, "out.onnx": 0o600, "report.json": 0o600}
    for name, mode in files.items():
        (write_files(tmp_path, {name: PLAIN.read_bytes()}) / name).chmod(mode)
    for output in ("out.onnx", "model.onnx"):
        optimize(tmp_path / "model.onnx", tmp_path / output, "--report", tmp_path / "report.json")
    assert modes(tmp_path) == files


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_rights_of_one_group_do_not_pass_to_another(tmp_path):
    model = write_files(tmp_path, {"model.onnx": PLAIN.read_bytes()}) / "model.onnx"
    os.chown(model, OTHER_GROUP, OTHER_GROUP)
    model.chmod(0o640)
    for output in ("out.onnx", "model.onnx"):
        optimize(model, tmp_path / output)
    assert modes(tmp_path) == {"model.onnx": 0o640, "out.onnx": 0o600}
    assert (model.stat().st_uid, model.stat().st_gid) == (OTHER_GROUP, OTHER_GROUP)


def test_a_folders_files_keep_their_privacy_and_an_existing_folder_its_mode(tmp_path):
    source = write_files(tmp_path / "in", {"model.onnx": PLAIN.read_bytes(), ".env": b"a", "keys/b": b"b"})
    (source / ".env").chmod(0o600)
    (source / "keys").chmod(0o700)
    (tmp_path / "old").mkdir(0o710)
    for output in ("new", "old"):
        assert run("optimize", source, "-o", tmp_path / output).returncode == 0
        assert modes(tmp_path / output) == modes(source)
    assert (modes(tmp_path)["new"], modes(tmp_path)["old"]) == (0o755, 0o710)


def test_an_empty_folder_may_be_a_link_the_working_directory_or_a_volume(tmp_path):
    files = set(read_files(source := write_files(tmp_path / "in", {**external_files(), "a/config.json": b"{}"})))
    for name in ("linked", "here", "volume", "disk/lost+found"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "link").symlink_to("linked")
    inode = (tmp_path / "here").stat().st_ino
    assert run("optimize", source, "-o", tmp_path / "link").returncode == 0
    assert run("optimize", source, "-o", ".", cwd=tmp_path / "here").returncode == 0
    assert (tmp_path / "link").is_symlink() and (tmp_path / "here").stat().st_ino == inode
    assert run_with_mount("--bind disk volume", tmp_path, "optimize", "in", "-o", "volume").returncode == 0
    assert [set(read_files(tmp_path / name)) for name in ("linked", "here", "disk")] == [files] * 3


def test_what_a_killed_command_leaves_is_no_part_of_its_folder(tmp_path):
    source = write_files(tmp_path / "in", {"model.onnx": PLAIN.read_bytes()})
    strace = ["strace", "-o", os.devnull, "-e", "inject=/^rename:signal=KILL:when=2"]
    run_under(strace, source, "optimize", "model.onnx", "-o", "new.onnx")
    assert list(source.glob(".*/*/new.onnx"))
    assert run("optimize", source, "-o", tmp_path / "out").returncode == 0
    assert os.listdir(tmp_path / "out") == ["model.onnx"]
