"""Logs as devices write them."""

import sys

import pytest

from greycells.errors import InputError
from greycells.readers import large_logs
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.labelled import read_examples
from greycells.readers.logs import Log
from greycells.readers.tables import read_table


def readings(path, text):
    path.write_text(text)
    layout = ExampleLayout(inputs=("x", "z"), times=("time",))
    return Log.of(read_table(path), layout).sequences[0].tolist()


@pytest.mark.parametrize("direction", [1, -1])
def test_a_clock_alone_orders_the_rows_across_midnight(tmp_path, direction):
    rows = ["23:59:58.5,1,4\n", "23:59:59.5,2,5\n", "00:00:00.5,3,6\n"][::direction]
    assert readings(tmp_path / "a.csv", "time,x,z\n" + "".join(rows)) == [[1, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize("spelling", ["{}", "2024-01-0{}", "0{}.01.2024", "23:59:0{}"])
def test_a_blank_time_does_not_hide_that_the_newest_rows_are_first(tmp_path, spelling):
    rows = [f"{'' if i in (3, 6) else spelling.format(i)},{i},0\n" for i in range(6, 0, -1)]
    found = readings(tmp_path / "a.csv", "time,x,z\n" + "".join(rows))
    assert found == [[i, 0] for i in range(1, 7)]


LOG = "user,x,z,y\nann,1,5,a\nann,3,2,a\nbo,2,7,b\nbo,9,1,b\n"


def examples(path, text):
    path.write_text(text)
    return read_examples(path, series=["user"], label="y")


def test_a_total_is_no_sequence(tmp_path):
    assert examples(tmp_path / "a.csv", LOG + "Total,15,15,\n").labels == ["a", "b"]


def test_series_with_nearly_one_name_get_a_notice(tmp_path, caplog):
    examples(tmp_path / "a.csv", LOG.replace("ann", "Ann", 1))
    assert "nearly the same name: 'Ann'" in caplog.text


def test_a_channel_with_trailing_minus_signs_is_not_dropped(tmp_path):
    with pytest.raises(InputError, match="line 2, column z: '5-' is not"):
        examples(tmp_path / "a.csv", LOG.replace(",a", "-,a").replace(",b", "-,b"))


def test_a_large_log_needs_no_pyarrow(tmp_path, monkeypatch):
    (path := tmp_path / "a.csv").write_text(LOG)
    monkeypatch.setattr(large_logs, "LARGE", 0)
    assert large_logs.large_log(path, ["user"], None)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert large_logs.large_log(path, ["user"], None) is None


def test_a_semicolon_that_ends_each_row_is_no_part_of_the_last_number(tmp_path):
    text = "time,x,z\n1,1,4.5;\n2,2,-5;\n3,3,6;\n"
    assert readings(tmp_path / "a.csv", text) == [[1, 4.5], [2, -5], [3, 6]]
