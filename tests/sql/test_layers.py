"""The SQL's files depend on each other one way, and are wrapped as the Rust is."""

import re

from conftest import SQL

HOOKS = "99_hooks.sql"
WIDEST_LINE = 100
DEFINITION = re.compile(r"CREATE OR REPLACE (?:FUNCTION|PROCEDURE|VIEW) (pgrondo\.\w+)")


def sources(pattern):
    return {str(path.relative_to(SQL)): path.read_text() for path in sorted(SQL.glob(pattern))}


def code_of(text):
    return re.sub(r"(?m)^\s*--.*$", "", text)


def breaches(files):
    """A file may use what it or an earlier file defines. The engine may also use the hooks."""
    order, homes, found = list(files), {}, []
    for file, text in files.items():
        for name in DEFINITION.findall(text):
            if homes.setdefault(name, file) != file:
                found.append(f"{file} defines {name} again")
    for file, text in files.items():
        if "pgmq" in code_of(text):
            found.append(f"{file} knows of pgmq")
        for name in sorted(set(re.findall(r"pgrondo\.\w+", code_of(text))) & set(homes)):
            is_hook = "_engine/" in file and homes[name].endswith(HOOKS)
            if order.index(homes[name]) > order.index(file) and not is_hook:
                found.append(f"{file} uses {name} of {homes[name]}")
    return found


def test_each_file_uses_only_the_files_before_it():
    assert breaches(sources("functions/**/*.sql")) == []


def test_a_call_up_the_layers_is_caught():
    files = {
        "2_storage/a.sql": "SELECT pgrondo._hook(), pgmq.read()",
        "3_engine/b.sql": "SELECT pgrondo._hook(), pgrondo._feature()",
        "4_features/c.sql": "CREATE OR REPLACE FUNCTION pgrondo._feature()",
        f"4_features/{HOOKS}": "CREATE OR REPLACE FUNCTION pgrondo._hook() pgrondo._feature()",
    }
    assert breaches(files) == [
        "2_storage/a.sql knows of pgmq",
        f"2_storage/a.sql uses pgrondo._hook of 4_features/{HOOKS}",
        "3_engine/b.sql uses pgrondo._feature of 4_features/c.sql",
    ]


def test_no_line_is_too_wide():
    """The first migration is left out, since it has been released and never changes."""
    files = sources("**/*.sql")
    del files["migrations/001_storage.sql"]
    too_wide = [
        f"{file}:{number}"
        for file, text in files.items()
        for number, line in enumerate(text.splitlines(), 1)
        if len(line) > WIDEST_LINE
    ]
    assert too_wide == []
