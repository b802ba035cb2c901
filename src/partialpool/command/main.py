"""The entry point. Nothing heavy is imported until the arguments are known to be good."""

import gc
import importlib.util
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence

from partialpool.base.errors import PartialPoolError
from partialpool.command.arguments import parser


def main(words: Sequence[str] | None = None, prepare: Callable[[], None] = lambda: None) -> int:
    words = list(sys.argv[1:] if words is None else words)
    arguments = parser(words).parse_args(words, Namespace(words=words))
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding="utf-8", errors="replace")
    try:
        prepare()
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
    gc.set_threshold(500_000)
    status = main(prepare=_put_off_developers_tools)
    gc.freeze()
    return status


def _put_off_developers_tools() -> None:
    """SciPy names every part of NumPy, and these two take longer to load than most fits take."""
    import numpy

    for name in ("f2py", "testing"):
        spec = importlib.util.find_spec(f"numpy.{name}")
        if spec and spec.loader and spec.name not in sys.modules:
            spec.loader = importlib.util.LazyLoader(spec.loader)
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(numpy, name, module)
