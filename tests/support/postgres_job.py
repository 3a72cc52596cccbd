"""The Nomad job that runs PostgreSQL in the sandbox, with its data and its WAL on two volumes.

The server is a raw_exec task, so it ends with its node and `alloc exec` reaches it. raw_exec cannot
mount, so a container that runs first links each volume into the allocation's folder.
"""

import os

from sandbox import jobs
from sandbox.agent import NOBODY
from sandbox.docker import IMAGE

OWNER = (NOBODY, NOBODY) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
SETTINGS = {
    "listen_addresses": "",
    "shared_buffers": "16MB",
    "max_connections": "20",
    "wal_keep_size": "64MB",  # so that a later snapshot of the WAL reaches back to that of the data
    "dynamic_shared_memory_type": "mmap",  # a killed server would leave files in /dev/shm
}

# Only the first start makes folders and sets owners. A later one must fail on a volume that has
# lost its files, their owner or the link to the WAL.
_MOUNT = """
ln -sfn /volward/data "$NOMAD_ALLOC_DIR/data-volume"
ln -sfn /volward/wal "$NOMAD_ALLOC_DIR/wal-volume"
if [ -e "$PGHOST/first-start" ]; then
  install -d -m 700 -o "$1" -g "$2" /volward/data/pgdata /volward/wal/pg_wal
fi
"""
_SERVE = """
exec >> "$PGHOST/log" 2>&1
wal="$NOMAD_ALLOC_DIR/wal-volume/pg_wal"
if [ -e "$PGHOST/first-start" ]; then
  initdb --waldir "$wal" --data-checksums --no-locale --no-sync --auth trust --username "$PGUSER"
  rm "$PGHOST/first-start"
fi
readlink "$PGDATA/pg_wal"
ln -sfn "$wal" "$PGDATA/pg_wal"
# A process ID from a snapshot or from another node can belong to anything here.
rm -f "$PGDATA/postmaster.pid" "$PGHOST"/.s.PGSQL.*.lock
exec postgres -k "$PGHOST" "$@"
"""


def job(name, data, wal, env, settings):
    """`data` and `wal` are mounts. `env` has PATH, PGUSER, and in PGHOST the socket's folder."""
    mount = {
        "Name": "mount",
        "Driver": "docker",
        "Lifecycle": {"Hook": "prestart"},
        "Config": {
            "image": IMAGE,
            "entrypoint": ["sh"],
            "args": ["-ec", _MOUNT, "mount", *map(str, OWNER)],
        },
        "Env": {"PGHOST": env["PGHOST"]},
        "VolumeMounts": [
            {"Volume": each, "Destination": f"/volward/{each}"} for each in ("data", "wal")
        ],
        "Resources": {"CPU": 1, "MemoryMB": 10},
    }
    flags = [f"--{key}={value}" for key, value in (SETTINGS | settings).items()]
    server = {
        "Name": "postgres",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/sh", "args": ["-ec", _SERVE, "serve", *flags]},
        "Env": env | {"PGDATA": "${NOMAD_ALLOC_DIR}/data-volume/pgdata"},
        "KillSignal": "SIGINT",  # SIGTERM would wait for the clients to leave
        "KillTimeout": 30 * 10**9,
        "Resources": {"CPU": 1, "MemoryMB": 256},
        "LogConfig": {"Disabled": True},
    }
    spec = jobs.user(name, {"data": data, "wal": wal})
    spec["TaskGroups"][0]["Tasks"] = [mount, server]
    return spec
