"""usage: ONNXFUSE=RELEASE PYTHONPATH=tests/service:tests/cluster record_replicas.py replicas/FORMAT.tar.gz

As record.py, for a replica. The archive's data is a dump of its database, and its objects.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from backends import Space, backends
from harness import wait_for, write_files
from record import fill_and_kill, pack


def dump(postgres):
    """Plain SQL, without psql's own commands."""
    command = [postgres.programs / "pg_dump", "--schema=public", "--no-owner", "--no-acl", "--inserts", postgres.url]
    return re.sub(rb"(?m)^(\\|--|CREATE SCHEMA|COMMENT ON SCHEMA).*\n", b"", subprocess.check_output(command))


def main(output):
    with tempfile.TemporaryDirectory() as name, backends() as (postgres, minio):
        folder, space = Path(name), Space(postgres, minio)
        settings = space.settings | {"database_url": postgres.url, "data_dir": folder / "scratch", "lease": "2s"}

        def forget_deleted_jobs():
            wait_for(lambda: not postgres.run("SELECT id FROM jobs WHERE deleted = 1"))

        fill_and_kill(folder, forget_deleted_jobs, **settings)
        objects = {f"objects/{key}": minio.call("GET", space.path(key)) for key in space.objects()}
        write_files(folder / "data", {"database.sql": dump(postgres), **objects})
        pack(folder, output)


if __name__ == "__main__":
    main(sys.argv[1])
