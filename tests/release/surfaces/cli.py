"""The commands and their flags, read from the help, and the keys of pgrondo.toml."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

OPTION = re.compile(r" +(?:(-\w), )?(--[\w-]+)([ =\[]{1,2}<\S+)?(.*)")
TABLES = {"the file": "", "a pool": "[pools.p]", "a schedule": "[schedules.s]"}


def run(binary, *args):
    # The help shows the values of our variables.
    env = {"PATH": os.environ["PATH"], "COLUMNS": "100"}
    return subprocess.run([binary, *args], env=env, capture_output=True, text=True)


def entries(section):
    """One line for each, with the lines of its description joined on."""
    return [" " + " ".join(e.split()) for e in re.split(r"\n(?= {2}\S| {6}--)", section)[1:]]


def option_facts(entry):
    short, name, value, about = OPTION.fullmatch(entry).groups()
    if name == "--help":
        return
    yield f"{name} takes {'a' if value else 'no'} value"
    if short:
        yield f"{short} is {name}"
    yield from (f"{name} reads {env}" for env in re.findall(r"\[env: (\w+)", about))
    # A default of several words is a description, which may be reworded.
    yield from (f"{name} defaults to {word}" for word in re.findall(r"\[default: (\S+)\]", about))
    yield from choices(name, about)


def choices(name, about):
    for words in re.findall(r"\[possible values: (.*?)\]", about):
        yield from (f"{name} may be {word}" for word in words.split(", "))


def usage_facts(usage, arguments):
    required_options = re.findall(r" (--[\w-]+) <", usage)
    yield f"needs the options: {' '.join(required_options) or 'none'}"
    least = sum(argument.startswith(" <") for argument in arguments)
    yield from (f"takes {count} arguments" for count in range(least, len(arguments) + 1))
    for nth, argument in enumerate(arguments, 1):
        if argument.split()[0].endswith("..."):
            yield f"argument {nth} may be repeated"
        yield from choices(f"argument {nth}", argument)


def command_facts(binary, *path):
    shown = run(binary, *path, "-h").stdout
    usage = re.search(r"^Usage: .*", shown, re.M)[0]
    sections = dict(re.findall(r"^(\S.*):((?:\n(?: .*)?)+)", shown, re.M))
    sections.pop("Examples", None)
    commands = [entry.split()[0] for entry in entries(sections.pop("Commands", ""))]
    own = list(usage_facts(usage, entries(sections.pop("Arguments", ""))))
    for heading, section in sections.items():
        if heading != "Global options" or not path:
            for entry in filter(OPTION.fullmatch, entries(section)):
                own += option_facts(entry)
    yield from (" ".join(["pgrondo", *path, fact]) for fact in own)
    for command in commands:
        if command != "help":
            yield from command_facts(binary, *path, command)


def file_facts(binary):
    """The refusal of an unknown key lists the known ones."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pgrondo.toml")
        for table, heading in TABLES.items():
            path.write_text(f"{heading}\nzzz = 1\n")
            keys = re.search(r"the keys here are (.*)", run(binary, "run", "--config", path).stderr)
            yield from (f"pgrondo.toml: {table} may have {key}" for key in keys[1].split(", "))


def facts(build, release, server_url):
    return {*command_facts(build.binary), *file_facts(build.binary)}
