"""Tells the harness what happens, by files in the working directory."""

import os


def note(event: str) -> None:
    with open(f"{event}.pids", "a") as file:
        file.write(f"{os.getpid()}\n")
