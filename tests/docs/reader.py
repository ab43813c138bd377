"""Follows a page as a reader would: writes its files, types its commands and checks their output.

docs/internals/development.md says how a page marks each.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kit.programs import binary
from kit.waiting import PATIENCE, wait_until
from pages import Block, blocks

FILE_NAME = re.compile(r"(?:#|//) (\S+\.\w+)\n")
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.M)


def pattern(shown: str) -> re.Pattern[str]:
    """Whole lines, in which `...` stands for anything."""
    parts = shown.strip().split("...")
    return re.compile("^" + ".*?".join(map(re.escape, parts)) + "$", re.M | re.S)


class Reader:
    def __init__(self, home: Path, stack: contextlib.ExitStack) -> None:
        self.home, self.stack = home, stack
        self.logs: list[Path] = []
        path = [home / "bin", binary().parent, Path(sys.executable).parent, os.environ["PATH"]]
        # With a state directory of its own, it finds no `pgrondo dev` but the one that it starts.
        self.env = os.environ | {
            "PATH": os.pathsep.join(map(str, path)),
            "XDG_STATE_HOME": str(home / "state"),
        }
        self.env.pop("DATABASE_URL", None)

    def follow(self, page: Path) -> None:
        for block in blocks(page):
            if block.language == "console":
                for command, shown in COMMAND.findall(block.text):
                    self.type(command, shown)
            else:
                self.save(block)

    def save(self, block: Block) -> None:
        if named := FILE_NAME.match(block.text):
            self.write(named[1], block.text)

    def write(self, name: str, text: str) -> Path:
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def type(self, command: str, shown: str) -> None:
        if exported := re.fullmatch(r"export (\w+)=(.*)", command):
            self.env[exported[1]] = self.printed(exported[2])
        elif command.endswith("# leave it running"):
            self.stack.enter_context(self.terminal(command, shown))
        else:
            self.run(command, shown)

    def printed(self, shown: str) -> str:
        """The line of that form which a running command has printed."""
        lines = [line for log in self.logs for line in log.read_text().splitlines()]
        (line,) = filter(pattern(shown).match, lines)
        return line

    def run(self, command: str, shown: str) -> None:
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=self.home,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
        )
        report = f"$ {command}\n{done.stdout}"
        assert (done.returncode != 0) == command.endswith("# fails"), report
        assert pattern(shown).fullmatch(done.stdout.strip()), report

    @contextlib.contextmanager
    def terminal(self, command: str, shown: str) -> Iterator[None]:
        """Runs the command until the block ends, when it must stop cleanly on Ctrl-C."""
        log = self.home / f"terminal-{len(self.logs)}.log"
        self.logs.append(log)
        with log.open("w") as output:
            process = subprocess.Popen(
                ["bash", "-c", f"exec {command}"],
                cwd=self.home,
                env=self.env,
                stdout=output,
                stderr=subprocess.STDOUT,
            )

        def has_printed() -> bool:
            assert process.poll() is None, log.read_text()
            return bool(pattern(shown).search(log.read_text()))

        try:
            wait_until(f"`{command}` prints {shown!r}", has_printed)
            yield
        finally:
            process.send_signal(signal.SIGINT)
            status = process.wait(PATIENCE)
            print(log.read_text())
        assert status == 0, command


@contextlib.contextmanager
def new_reader() -> Iterator[Reader]:
    """One in an empty directory. Its commands are stopped in the reverse order of their start."""
    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as stack:
        # Under root, PostgreSQL runs as `nobody`, who must be able to reach its data.
        os.chmod(home, 0o755)
        yield Reader(Path(home), stack)
