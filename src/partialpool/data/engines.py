"""What narwhals cannot say to a query engine: columns by position, days, and how to run a query."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from partialpool.base.errors import PartialPoolError
from partialpool.data.kinds import TICKS_PER_DAY


class Engine:
    """This base is Arrow itself, whose tables are always computed."""

    def errors(self) -> tuple[type[BaseException], ...]:
        return ()

    def collect(self, native: Any) -> Any:
        """Runs a query. Gives a Polars frame or an Arrow table."""
        return native

    def pick(self, native: Any, positions: Sequence[int]) -> Any:
        """Those columns, called v0, v1, ..., so that no name from a user reaches a query."""
        raise NotImplementedError

    def in_days(self, native: Any, name: str) -> Any:
        """With that column of times as `kinds` defines them."""
        raise NotImplementedError

    def numbered(self, native: Any, name: str) -> Any:
        """With one more column, which counts the rows from 0."""
        raise NotImplementedError

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """Turns the engine's own failures into refusals."""
        try:
            yield
        except self.errors() as error:
            if "Interrupt" in type(error).__name__:
                raise KeyboardInterrupt from None
            cause = str(error).split("Possible")[0].strip()[:500]
            raise PartialPoolError(f"Could not read {what}: {cause}") from error


class DuckDB(Engine):
    def errors(self) -> tuple[type[BaseException], ...]:
        import zlib

        import duckdb
        import pyarrow as pa

        return duckdb.Error, pa.ArrowException, OSError, EOFError, zlib.error

    def collect(self, native: Any) -> Any:
        return native.to_arrow_table()

    def pick(self, native: Any, positions: Sequence[int]) -> Any:
        return native.project(", ".join(f"#{p + 1} as v{i}" for i, p in enumerate(positions)))

    def in_days(self, native: Any, name: str) -> Any:
        dtype = str(native.types[native.columns.index(name)])
        in_microseconds = {"TIMESTAMPTZ_NS": "timestamptz", "TIME_NS": "time"}.get(dtype)
        time = f"{name}::{in_microseconds}" if in_microseconds else name
        return native.project(f"* replace (epoch_us({time}) / {TICKS_PER_DAY['us']} as {name})")

    def numbered(self, native: Any, name: str) -> Any:
        return native.project(f"*, row_number() over () - 1 as {name}")


class Polars(Engine):
    def errors(self) -> tuple[type[BaseException], ...]:
        import polars as pl

        return pl.exceptions.PolarsError, OSError

    def collect(self, native: Any) -> Any:
        return native.collect(engine="streaming")

    def pick(self, native: Any, positions: Sequence[int]) -> Any:
        import polars as pl

        return native.select(pl.nth(p).alias(f"v{i}") for i, p in enumerate(positions))

    def in_days(self, native: Any, name: str) -> Any:
        import polars as pl

        dtype = native.collect_schema()[name]
        per_day = 1.0 if dtype == pl.Date else TICKS_PER_DAY[getattr(dtype, "time_unit", "ns")]
        return native.with_columns(pl.col(name).to_physical() / per_day)

    def numbered(self, native: Any, name: str) -> Any:
        return native.with_row_index(name)


class Spark(Engine):
    def errors(self) -> tuple[type[BaseException], ...]:
        from pyspark.errors import PySparkException

        return (PySparkException,)

    def collect(self, native: Any) -> Any:
        return native.toArrow()

    def pick(self, native: Any, positions: Sequence[int]) -> Any:
        numbered = native.toDF(*(f"c{i}" for i in range(len(native.columns))))
        return numbered.selectExpr(*(f"c{p} as v{i}" for i, p in enumerate(positions)))

    def in_days(self, native: Any, name: str) -> Any:
        from pyspark.sql.functions import expr

        def span(interval: str) -> str:
            seconds = f"cast(cast({interval} as interval day to second) as decimal(30, 6))"
            return f"cast({seconds} as double) / {TICKS_PER_DAY['s']}"

        days = {  # none of which depends on the session's time zone
            "date": f"unix_date({name})",
            "timestamp": f"unix_micros({name}) / {TICKS_PER_DAY['us']}D",
            "timestamp_ntz": span(f"{name} - timestamp_ntz'1970-01-01 00:00:00'"),
        }
        return native.withColumn(name, expr(days.get(dict(native.dtypes)[name], span(name))))

    def numbered(self, native: Any, name: str) -> Any:
        ordered = native.selectExpr("*", f"monotonically_increasing_id() as {name}")
        place = f"row_number() over (order by {name}) - 1 as {name}"
        return ordered.selectExpr(*native.columns, place)
