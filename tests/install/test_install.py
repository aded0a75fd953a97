"""Each way to install, tried outside the checkout. `make test-install` builds dist/ first."""

import json
import os
import re
import subprocess
import sys
import zipfile

import pytest
from harness import PLAIN, ROOT

SCRIPT = "import onnxfuse, sys; print(onnxfuse.optimize(*sys.argv[1:]).report['verification']['status'])"
C_PROGRAM = """
#include <onnxfuse.h>
int main(int count, char **words)
{
    OnnxfuseResult result;
    OnnxfuseError error;
    return onnxfuse_optimize(&(OnnxfuseJob){.input = words[1], .output = words[2]}, &result, &error);
}
"""
# What every Linux with glibc has, and auditwheel therefore leaves out.
SYSTEM_LIBRARIES = r"linux-vdso|.*ld-linux|lib(c|m|dl|rt|pthread|resolv|z|gcc_s)\.so"


@pytest.fixture
def shell(tmp_path):
    def run(*words, **variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("ONNXFUSE", "MAKE"))}
        done = subprocess.run(words, cwd=tmp_path, env=environment | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def built(pattern):
    (path,) = (ROOT / "dist").glob(pattern)
    return path


def verdict(shell, program, **variables):
    report = shell(program, "optimize", PLAIN, "-o", "out.onnx", "--report", "-", **variables)
    return json.loads(report)["verification"]["status"]


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_pip_installs_a_command_and_a_package_that_verify(shell, way):
    shell(sys.executable, "-m", "venv", "venv")
    shell("venv/bin/pip", "install", "--no-compile", built("*.whl") if way == "wheel" else f"git+{ROOT.as_uri()}")
    assert verdict(shell, "venv/bin/onnxfuse") == "passed"
    assert shell("venv/bin/python", "-c", SCRIPT, PLAIN, "out.onnx") == "passed\n"
    version = shell("venv/bin/python", "-c", "import onnxfuse; print(onnxfuse.__version__)")
    assert shell("venv/bin/onnxfuse", "--version") == f"onnxfuse {version}"


@pytest.fixture
def wheels_program(tmp_path):
    zipfile.ZipFile(built("*manylinux*.whl")).extractall(tmp_path)
    (program := tmp_path / "onnxfuse/bin/onnxfuse").chmod(0o755)
    return program


@pytest.mark.parametrize(
    "tests",
    ["test_authorities.py", "test_uploads.py::test_a_zip_keeps_its_accents_and_folders_however_it_spells_them"],
    ids=["HTTPS", "code pages"],
)
def test_the_wheels_own_libraries_do_what_the_systems_do(shell, wheels_program, tests):
    suite = ROOT / "tests/service"
    flags = "-o", f"pythonpath={suite}", "-p", "daemon_fixtures", "--basetemp=inner"
    shell(sys.executable, "-m", "pytest", *flags, f"{suite}/{tests}", ONNXFUSE=str(wheels_program))


def test_the_wheel_carries_its_libraries(shell, wheels_program, tmp_path):
    outside = [line.split()[0] for line in shell("ldd", wheels_program).splitlines() if "onnxfuse.libs" not in line]
    assert outside and all(re.match(SYSTEM_LIBRARIES, name) for name in outside), outside
    assert not list(tmp_path.glob("onnxfuse.libs/libicu*"))
    assert min(map(int, re.findall(r"manylinux_2_(\d+)", built("*.whl").name))) <= 28


def test_the_wheel_and_the_debian_package_verify_with_conda_forges_runtime(shell, unpacked, tmp_path):
    packages = "python=3.12", "pip", "onnxruntime=*=*cpu"
    shell("micromamba", "create", "-y", "-p", tmp_path / "conda", "--override-channels", "-c", "conda-forge", *packages)
    shell("conda/bin/python", "-m", "pip", "install", "--no-deps", built("*.whl"))
    assert verdict(shell, "conda/bin/onnxfuse") == "passed"
    home = "conda/lib/python3.12/site-packages"
    assert verdict(shell, unpacked / "usr/bin/onnxfuse", ONNXFUSE_RUNTIME_HOME=home) == "passed"


@pytest.fixture
def unpacked(shell, tmp_path):
    shell("dpkg-deb", "--extract", built("*.deb"), "root")
    return tmp_path / "root"


def test_the_debian_package_optimizes_and_verifies_after_one_step(shell, unpacked):
    assert verdict(shell, unpacked / "usr/bin/onnxfuse", ONNXFUSE_RUNTIME_HOME="opt") == "skipped"
    shell(sys.executable, "-m", "pip", "install", "--no-compile", "--no-deps", "--target", "opt", "onnxruntime")
    assert verdict(shell, unpacked / "usr/bin/onnxfuse", ONNXFUSE_RUNTIME_HOME="opt") == "passed"


def test_the_debian_package_has_its_parts(shell, unpacked):
    for part in ("share/man/man1/onnxfuse.1.gz", "share/bash-completion/completions/onnxfuse"):
        assert (unpacked / "usr" / part).stat().st_size > 0
    unit = (unpacked / "lib/systemd/system/onnxfuse.service").read_text()
    program, name = re.search(r"^ExecStart=/(\S+) serve --config \${CREDENTIALS_DIRECTORY}/(\S+)$", unit, re.M).groups()
    settings = re.search(rf"^LoadCredential={name}:/(\S+)$", unit, re.M)[1]
    assert (unpacked / program).exists() and (unpacked / settings).stat().st_mode & 0o777 == 0o600
    assert "libmicrohttpd12" in shell("dpkg-deb", "--field", built("*.deb"), "Depends")


def test_lintian_objects_only_to_the_missing_licence(shell):
    said = shell("lintian", "--fail-on", "none", built("*.deb"))
    assert re.findall(r"^E: \S+ (\S+)", said, re.MULTILINE) == ["no-copyright-file"], said


def test_a_program_links_by_pkg_config(shell, unpacked, tmp_path):
    (tmp_path / "main.c").write_text(C_PROGRAM)
    where = {"PKG_CONFIG_PATH": str(unpacked / "usr/lib/pkgconfig")}
    flags = shell("pkg-config", f"--define-variable=prefix={unpacked}/usr", "--cflags", "--libs", "onnxfuse", **where)
    shell("cc", "main.c", *flags.split())
    shell("./a.out", PLAIN, "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_size > 0
