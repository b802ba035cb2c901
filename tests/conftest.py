import matplotlib
import pytest

from partialpool.command.main import main

matplotlib.use("agg")


@pytest.fixture
def command(capsys):
    """Runs the command in this process. Gives its status, output and standard error."""

    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run
