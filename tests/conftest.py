import matplotlib
import pytest

from partialpool.command.main import main

matplotlib.use("agg")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes all that needs Spark, and one all that needs a kind of fit: each is made once."""
    for item in items:
        kind = getattr(item, "callspec", None) and item.callspec.params.get("kind")
        if "spark" in item.name:
            item.add_marker(pytest.mark.xdist_group("spark"))
        elif isinstance(kind, str):
            item.add_marker(pytest.mark.xdist_group(kind))


@pytest.fixture
def command(capsys):
    """Runs the command in this process. Gives its status, output and standard error."""

    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def spark():
    sql = pytest.importorskip("pyspark.sql")
    settings = {
        "driver.host": "127.0.0.1",
        "driver.bindAddress": "127.0.0.1",
        "ui.enabled": "false",
        "sql.shuffle.partitions": "2",
        "sql.session.timeZone": "America/New_York",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        builder = sql.SparkSession.builder.master("local[2]")
        session = builder.config(
            map={f"spark.{key}": value for key, value in settings.items()}
        ).getOrCreate()
    yield session
    session.stop()
