"""The README, the tutorials and the guide to workflows do what they show."""

import re
from collections.abc import Iterator
from pathlib import Path

import psycopg
import pytest
from kit.programs import ROOT, binary
from pages import DOCS, blocks
from reader import Reader, new_reader

README = ROOT / "README.md"


@pytest.fixture
def reader() -> Iterator[Reader]:
    with new_reader() as reader:
        yield reader


def only_block(page: Path, language: str) -> str:
    (text,) = [block.text for block in blocks(page) if block.language == language]
    return text


def built_from(page: Path, example: str) -> Path:
    """The workspace's build of the page's Rust program, which saves compiling a crate for it."""

    def code(text: str) -> str:
        # Neither comments nor rustfmt's line breaks and trailing commas make a difference.
        return re.sub(r"\s|,(?=\s*\})", "", re.sub(r"(?m)^//.*", "", text))

    source = ROOT / f"crates/pgrondo/examples/{example}.rs"
    assert code(only_block(page, "rust")) == code(source.read_text())
    return binary().parent / "examples" / example


def test_the_readme_runs_a_job_in_each_language(reader: Reader) -> None:
    reader.follow(README)
    url = reader.env["DATABASE_URL"] = reader.printed("postgres://...")
    with psycopg.connect(url, autocommit=True) as conn:
        conn.execute("CREATE TABLE orders (id int)")
        conn.execute(only_block(README, "sql"))

    with reader.terminal("python tasks.py", "...the worker has started..."):
        reader.run("pgrondo jobs follow 2", "Job 2 is completed.")
    reader.run("pgrondo jobs show 2", '...result      "Hello, Ada!"...')

    hello = built_from(README, "hello")
    assert built_from(ROOT / "crates/pgrondo/README.md", "hello") == hello
    with reader.terminal(str(hello), "Hello, Ada!"):
        reader.run("pgrondo jobs follow 3", "Job 3 is completed.")


def follow_tutorial(reader: Reader, language: str) -> None:
    reader.follow(DOCS / f"guides/{language}-tutorial.md")
    with psycopg.connect(reader.env["DATABASE_URL"]) as conn:
        assert conn.execute("SELECT email FROM users").fetchall() == [("ada@example.com",)]
        jobs = conn.execute("SELECT state, attempt FROM pgrondo.jobs").fetchall()
        assert jobs == [("completed", 3)]


def test_the_python_tutorial(reader: Reader) -> None:
    follow_tutorial(reader, "python")


def test_the_node_tutorial(reader: Reader) -> None:
    modules = reader.home / "node_modules"
    modules.mkdir()
    (modules / "pgrondo").symlink_to(ROOT / "sdk/node")
    (modules / "pg").symlink_to(ROOT / "sdk/node/node_modules/pg")
    follow_tutorial(reader, "node")


def test_the_rust_tutorial(reader: Reader) -> None:
    program = built_from(DOCS / "guides/rust-tutorial.md", "tutorial")
    cargo = f"""#!/bin/bash
    [[ "$1 $2 ${{3:---}}" == "run -q --" ]] && exec '{program}' "${{@:4}}"
    """
    reader.write("bin/cargo", cargo).chmod(0o755)
    follow_tutorial(reader, "rust")


def test_the_guide_to_workflows_passes_its_test(reader: Reader) -> None:
    services = """
def items_of(order): return ["book", "pen"]
def pay_back(order, idempotency_key): print(idempotency_key)
def put_back(item): print(item)
"""
    reader.write("services.py", services)
    reader.follow(DOCS / "guides/workflows.md")
    reader.run("python -m pytest -qs", "refund-42\nbook\npen\n...1 passed...")


@pytest.mark.parametrize(
    ("command", "shown"),
    [("echo dead", "completed"), ("echo 1; echo 2", "1"), ("false", ""), ("true  # fails", "")],
)
def test_a_wrong_output_or_status_is_noticed(reader: Reader, command: str, shown: str) -> None:
    with pytest.raises(AssertionError):
        reader.type(command, shown)
