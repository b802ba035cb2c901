"""`python -m partialpool`."""

import sys

from partialpool.command.main import main

sys.exit(main())
