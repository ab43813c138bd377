"""File systems of the run's own, in memory, that it can fill. They need Linux."""

import contextlib
import ctypes
import errno
import os
import shutil
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from kit.processes import account
from kit.server import Server

MS_REMOUNT, MNT_DETACH = 32, 2
# Only what is stored takes memory.
SIZE = 8 << 30
# A disk cannot shrink below its use, which may grow between the look and the shrinking.
MARGIN = 64 << 20


def enter_own_mount_namespace() -> None:
    """Starts this program again in one, so that its mounts vanish however it ends."""
    if os.environ.get("CHAOS_HAS_OWN_MOUNTS"):
        return
    if not shutil.which("unshare"):
        sys.exit("error: --disks needs Linux, and the program unshare of util-linux")
    as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    command = ["unshare", "--mount", *as_user, sys.executable, *sys.orig_argv[1:]]
    print("--disks needs root with CAP_SYS_ADMIN, or else user namespaces.", flush=True)
    os.execvpe("unshare", command, os.environ | {"CHAOS_HAS_OWN_MOUNTS": "1"})


def call_libc(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def write_until_full(path: Path, data: bytes) -> None:
    """Appends to a file until its disk is full, or to a named pipe until that is."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK)
    try:
        while True:
            os.write(descriptor, data)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EAGAIN):
            raise
    finally:
        os.close(descriptor)


class Disk:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __enter__(self) -> Self:
        self.path.mkdir()
        self.mount(SIZE)
        if owner := account():
            shutil.chown(self.path, **owner)
        return self

    def __exit__(self, *_: object) -> None:
        call_libc("umount2", bytes(self.path), MNT_DETACH)

    def mount(self, size: int, flags: int = 0) -> None:
        where, options = bytes(self.path), f"size={size}".encode()
        call_libc("mount", b"tmpfs", where, b"tmpfs", ctypes.c_ulong(flags), options)

    @contextlib.contextmanager
    def full(self) -> Iterator[None]:
        """Room that is freed meanwhile, as by a prune, is soon taken again."""
        ballast, zeros, over = self.path / "ballast", bytes(1 << 20), threading.Event()

        def keep_full() -> None:
            while not over.wait(0.02):
                write_until_full(ballast, zeros)

        self.mount(shutil.disk_usage(self.path).used + MARGIN, MS_REMOUNT)
        write_until_full(ballast, zeros)
        filler = threading.Thread(target=keep_full)
        filler.start()
        try:
            yield
        finally:
            over.set()
            filler.join()
            self.mount(SIZE, MS_REMOUNT)
            ballast.unlink()


class ServerOnDisks(Server):
    """It has one disk for its data and one for its WAL. Its log is on neither."""

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self.data_disk = stack.enter_context(Disk(self.folder / f"data-disk-{self.port}"))
            self.wal_disk = stack.enter_context(Disk(self.folder / f"wal-disk-{self.port}"))
            self.data = self.data_disk.path / "data"
            super().__enter__()
            self.mounts = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self.mounts:
            super().__exit__()

    def start(self) -> Self:
        wal, moved = self.data / "pg_wal", self.wal_disk.path / "pg_wal"
        if not wal.is_symlink():
            shutil.rmtree(moved, ignore_errors=True)
            self.run("mv", wal, moved)
            self.run("ln", "-s", moved, wal)
            # With old segments to write over, the server could go on for long on a full disk.
            self.configure(wal_recycle="off")
        return super().start()
