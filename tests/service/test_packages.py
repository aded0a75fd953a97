"""scripts/packages, which a build from source starts with."""

import os
import subprocess

from harness import ROOT


def test_a_library_that_is_too_old_is_named(tmp_path):
    for library, version in {"libcurl": "7.81.0", "libpq": "13.9"}.items():
        (tmp_path / f"{library}.pc").write_text(f"Name: {library}\nDescription: old\nVersion: {version}\n")
    command, environment = [ROOT / "scripts/packages", "check", "build"], {**os.environ, "PKG_CONFIG_PATH": tmp_path}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "libcurl 7.81.0 is too old: onnxfuse needs 7.85" in done.stderr and "libpq 13.9 is too old" in done.stderr
