"""The entry point. Nothing heavy is imported until the arguments are known to be good."""

import gc
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from partialpool.base.errors import PartialPoolError
from partialpool.command.arguments import parser


def main(words: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(
        words, Namespace(words=list(sys.argv[1:] if words is None else words))
    )
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding="utf-8", errors="replace")
    try:
        from partialpool.command.run import run

        run(arguments)
        sys.stdout.flush()
    except (PartialPoolError, MemoryError) as error:
        from partialpool.base.terminal import printable

        cause = str(error) if isinstance(error, PartialPoolError) else "There is not enough memory."
        print(f"partialpool: {printable(' '.join(cause.split(chr(10))))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("partialpool: stopped.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as in `| head`; keeps Python from complaining again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def program() -> int:
    """`main`, in a process of its own. Nearly all its objects are modules, which never die."""
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    return status
