"""`python -m partialpool`."""

import sys

from partialpool.command.main import program

sys.exit(program())
