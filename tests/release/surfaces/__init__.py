"""Each public surface, as a set of facts that a user's program may rely on.

A fact is one line, worded so that an addition to the surface only adds facts. A later version is
compatible if it has every fact of the release.
"""

from . import cli, http, protocol, sdks, sql

# Each takes a build, the release whose stored database it may load, and a private server's URL.
SURFACES = {
    "sql": sql.facts,
    "cli": cli.facts,
    "python": sdks.python_facts,
    "node": sdks.node_facts,
    "http": http.facts,
    "protocol": protocol.facts,
}
