"""Django takes psycopg2 only where psycopg 3 cannot be imported."""

import sys

sys.modules["psycopg"] = None

from wider_settings import *  # noqa: E402, F403
