"""PgBouncer in front of a server."""

import contextlib
import os
import shutil
import subprocess

from .processes import account, unused_port
from .server import answers
from .waiting import wait_until


@contextlib.contextmanager
def pooler(server, roles):
    """Runs PgBouncer in transaction mode, and yields its port."""
    port, users, settings = unused_port(), server.folder / "users", server.folder / "pooler.ini"
    users.write_text("".join(f'"{role}" ""\n' for role in roles))
    settings.write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = trust\nauth_file = {users}\npool_mode = transaction\n"
        "max_client_conn = 500\ndefault_pool_size = 12\nserver_login_retry = 1\n"
    )
    program = shutil.which("pgbouncer", path=os.environ["PATH"] + ":/usr/sbin")
    with (server.folder / "pooler.log").open("w") as log:
        process = subprocess.Popen([program, settings], stderr=log, **account())
    try:
        url = f"postgres://{roles[0]}@127.0.0.1:{port}/postgres"
        wait_until("PgBouncer is up", lambda: answers(url))
        yield port
    finally:
        process.kill()
        process.wait()
