"""An SSH server on loopback that takes one key, and serves git-upload-pack and SFTP."""

import asyncio
import shlex
import threading
from contextlib import contextmanager

import asyncssh


async def _upload_pack(process):
    repository = shlex.split(process.command)[-1]
    pipe = asyncio.subprocess.PIPE
    git = await asyncio.create_subprocess_exec(
        "git", "upload-pack", repository, stdin=pipe, stdout=pipe
    )

    async def feed():
        while chunk := await process.stdin.read(65536):
            git.stdin.write(chunk)
        git.stdin.close()

    feeding = asyncio.create_task(feed())
    while chunk := await git.stdout.read(65536):
        process.stdout.write(chunk)
    process.exit(await git.wait())
    feeding.cancel()


@contextmanager
def ssh_server(folder, public_key):
    """Gives the port, and a known_hosts file."""
    host_key = asyncssh.generate_private_key("ssh-ed25519")
    loop = asyncio.new_event_loop()

    async def start():
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_host_keys=[host_key],
            authorized_client_keys=asyncssh.import_authorized_keys(public_key),
            process_factory=_upload_pack,
            sftp_factory=True,
            encoding=None,
        )

    server = loop.run_until_complete(start())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    known_hosts = folder / "known hosts"
    known_hosts.write_text(
        f"[127.0.0.1]:{server.get_port()} {host_key.export_public_key().decode()}"
    )
    try:
        yield server.get_port(), known_hosts
    finally:
        loop.call_soon_threadsafe(server.close)
        loop.call_soon_threadsafe(loop.stop)
