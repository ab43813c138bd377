"""A file system of our own, on a loop device, that can lose what was not synced."""

import fcntl
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path
from typing import Self

from kit.processes import account
from kit.waiting import wait_until

SIZE = 2 << 30
# From linux/ext4.h. With this flag, neither the journal nor any data is written out.
EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2
NEEDS = "this check mounts ext4 on a loop device, so it needs Linux, root and e2fsprogs"


def run(*command: str | Path) -> None:
    try:
        subprocess.run(command, check=True, capture_output=True, text=True)
    except FileNotFoundError:
        sys.exit(f"error: {NEEDS}; {command[0]} is not installed")
    except subprocess.CalledProcessError as error:
        sys.exit(f"error: {NEEDS}; {command[0]} said: {error.stderr.strip()}")


class Disk:
    def __init__(self, folder: Path) -> None:
        self.image, self.path = folder.resolve() / "disk.img", folder / "disk"
        self.canary = self.path / "canary"

    def __enter__(self) -> Self:
        if sys.platform != "linux" or os.geteuid() != 0:
            sys.exit(f"error: {NEEDS}")
        self.path.mkdir()
        self.image.touch()
        os.truncate(self.image, SIZE)
        run("mkfs.ext4", "-q", self.image)
        self.mount()
        shutil.chown(self.path, **account())
        self.canary.write_bytes(b"old")
        return self

    def __exit__(self, *_: object) -> None:
        self.unmount()

    def mount(self) -> None:
        run("mount", "-o", "loop", self.image, self.path)

    def unmount(self) -> None:
        def is_unmounted() -> bool:
            # A killed backend keeps its files open until the kernel has ended it.
            subprocess.run(["umount", self.path], capture_output=True)
            return not self.path.is_mount()

        wait_until("the disk is unmounted", is_unmounted)

    def sync(self) -> None:
        run("sync", "--file-system", self.path)

    def cut_power(self) -> bool:
        """Returns whether a write that was not synced is gone, as it should be."""
        unsynced = os.urandom(16)
        with self.canary.open("r+b", buffering=0) as canary:
            # On any other file system, this call would take the machine down.
            device = os.fstat(canary.fileno()).st_dev
            backing = Path(
                f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/loop/backing_file"
            )
            assert Path(backing.read_text().strip()) == self.image, "the disk is not ours"
            canary.write(unsynced)
            fcntl.ioctl(canary, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
        self.unmount()
        self.mount()
        return self.canary.read_bytes() != unsynced
