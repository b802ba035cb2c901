"""Tables as CSV, read back by Python's own parser."""

import csv
import io

import numpy as np

from partialpool.data.labels import Labels
from partialpool.data.table import Table
from partialpool.present import export


def test_csv_fields_read_back_as_they_were(monkeypatch):
    monkeypatch.setattr(export, "_BLOCK_ROWS", 4)
    labels = np.array(['a,"b"', "two\nlines", "=1+1", "-3", "é\r"], object)
    numbers = np.array([1.0, 0.1 + 0.2, np.nan, -np.inf, 1e-300, -1e22])
    columns = {
        "the, key": Labels(np.array([0, 1, 2, 3, 4, -1]), labels),
        "x": numbers,
        "n": np.arange(6) * 2**60,
        "seen": np.arange(6) < 1,
        "day": np.array(["2024-01-02"] * 5 + ["NaT"], "datetime64[ns]"),
    }
    text = export.csv_text(Table(columns))
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    key, x, n, seen, day = map(list, zip(*rows, strict=True))
    assert header == list(columns)
    assert key == ['a,"b"', "two\nlines", "'=1+1", "-3", "é\r", ""]
    np.testing.assert_array_equal([float(field or "nan") for field in x], numbers)
    assert x[0] == "1.0" and x[2] == ""
    assert list(map(int, n)) == columns["n"].tolist()
    assert seen == ["True"] + ["False"] * 5
    assert day == ["2024-01-02"] * 5 + [""]
    assert export.csv_text(Table(columns).take(slice(0))) == '"the, key",x,n,seen,day\n'
