"""Builds the program with make, and puts it in the wheel."""

import os
import subprocess
import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROGRAM = f"build/{os.environ.get('RELEASE_VARIANT', 'release')}/onnxfuse"


class ProgramHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        subprocess.run(["make", "release", f"JOBS={os.environ.get('JOBS', os.cpu_count())}"], cwd=self.root, check=True)
        build_data["force_include"][PROGRAM] = "onnxfuse/bin/onnxfuse"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"
