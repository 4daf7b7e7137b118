"""Logs as devices write them."""

import pytest

from greycells.readers.example_layout import ExampleLayout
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


def test_a_semicolon_that_ends_each_row_is_no_part_of_the_last_number(tmp_path):
    text = "time,x,z\n1,1,4.5;\n2,2,-5;\n3,3,6;\n"
    assert readings(tmp_path / "a.csv", text) == [[1, 4.5], [2, -5], [3, 6]]
