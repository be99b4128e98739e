"""CSV as people save it gives the clean file's numbers, or an error that says where and why."""

import numpy as np
import pytest

from samediff import FeedError
from samediff.cli.csv_tables import Dialect, Table

EXPECTED = [[1.5, -2, 1234.25], [0.125, 4, 6]]


@pytest.fixture
def read(tmp_path):
    def read(content, dtype="float64", part=None, width=None, **dialect):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        table = Table(path, Dialect(**dialect))
        columns = table.select(part) if part else table.columns
        return table.read(columns, np.dtype(dtype), width).tolist()

    return read


@pytest.mark.parametrize(
    "content",
    [
        "1.5,-2,1234.25\n0.125,4,6\n",
        "1.5,-2,1234.25\r\n0.125,4,6",
        "1.5,-2,1234.25\r0.125,4,6\r",
        "1.5;-2;1234.25\n0.125;4;6\n",
        "1,5;-2;1234,25\n0,125;4;6\n",
        "1,5;\u22122;1.234,25\n0,125;4;6\n",
        "1,5\t-2\t1\u00a0234,25\n0,125\t4\t6\n",
        '"1,5","-2","1234,25"\n"0,125",4,6\n',
        '1.5, -2, "1,234.25"\n.125, +4, 6.\n',
        "# a b c\n1.5e+00 -2.0e+00 1.23425e+03\n1.25e-01  4 6\n",
        "\ufeff1.5,-2,1234.25\n0.125,4,6\n",
        "a\tb\tc\r\n1.5\t-2\t1234.25\r\n0.125\t4\t6\r\n".encode("utf-16"),
        "Größe;b;c\n1,5;-2;1234,25\n0,125;4;6\n".encode("cp1252"),
        "sep=;\r\n1,5;-2;1234,25\r\n0,125;4;6\r\n",
        'Run 7; 2024\nExported,2024,\n\n"a\n(cm)",b,c\n1.5,-2,1234.25\n,,\n\n0.125,4,6\n\n',
        "1.5,-2,1234.25,,\n0.125,4,6,\n",
        ",,,\n,a,b,c\n,1.5,-2,1234.25\n,0.125,4,6\n",
        "a,,b,c\n1.5,,-2,1234.25\n0.125,,4,6\n",
        ",0,1,2\n0,1.5,-2,1234.25\n1,0.125,4,6\n",
        '"","a","b","c"\n"1",1.5,-2,1234.25\n"2",0.125,4,6\n',
    ],
)
def test_a_saved_form_reads_as_the_clean_file(read, content):
    assert read(content) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no numbers"),
        ("a,b\n", "holds no numbers"),
        ("1.5,abc,3\n4,5,6\n", "row 1, column 2: 'abc' is not a number"),
        ("abc,2,3\n4,5,6\n", "row 1, column 1: 'abc' is not a number"),
        ("N/A\n4\n", "row 1, column 1: 'N/A' is not a number"),
        ("y\nabout 3\n4\n", "row 2: 'about 3' may be a name or a faulty number"),
        ("1.2.3\n4\n", "row 1, column 1: '1.2.3' is not a number"),
        ("a,b,c\n\n1,,3\n", "row 3, column 2: the cell is empty"),
        ("1,2,3\n4,5\n7,8,9\n", "row 2, column 3: the cell is empty"),
        ("1,2,3\n4,5,6,7\n7,8,9\n", "row 2, column 4: this row has 4 cells"),
        ("y\n1,5\n2,5\n", "row 2: '1,5' may be one number or two"),
        ("y\n1\n2\n3,5\n", "row 4: '3,5' may be one number or two"),
        ("1,2,3\nTotal,2,3\n", "row 2, column 1: 'Total' is not a number"),
        ("1,2,1_000\n", "column 3: '1_000' is not a number"),
        ('1,2,3\n4,"5,6\n', "row 2: check its quotes"),
        ("1.5;2\n3;4,5\n", "row 2, column 2: '4,5' has another decimal mark than '1.5'"),
        ("1,2,1e999\n", "column 3: float64 cannot hold '1e999'"),
        ("1,2".encode("utf-16-le"), "save it as CSV in UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_place(read, content, message):
    with pytest.raises(FeedError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "option", "one_way", "other_way"),
    [
        ("1.234;5\n", "decimal", (".", [[1.234, 5]]), (",", [[1234, 5]])),
        ("1,234\t5\n", "decimal", (".", [[1234, 5]]), (",", [[1.234, 5]])),
        ("1,5\n2,25\n", "separator", (",", [[1, 5], [2, 25]]), (";", [[1.5], [2.25]])),
        ("0,1,2\n3,4,5\n", "header", (True, [[3, 4, 5]]), (False, [[0, 1, 2], [3, 4, 5]])),
    ],
)
def test_a_doubt_is_left_to_the_user(read, content, option, one_way, other_way):
    with pytest.raises(FeedError, match=f"row 1.*--{option}"):
        read(content)
    for setting, expected in one_way, other_way:
        assert read(content, **{option: setting}) == expected


def test_one_column_with_decimal_commas(read):
    assert read("y\n1,5\n2\n", decimal=",") == [[1.5], [2]]
    assert read("1,5\n2,25\n", width=2) == [[1, 5], [2, 25]]


def test_a_gap_in_a_single_column_is_noted(read, capsys):
    assert read("1\n\n2\n") == [[1], [2]]
    assert "row 2" in capsys.readouterr().err


def test_integers_are_exact(read):
    assert read("9007199254740993,-3.0,1e2,TRUE\n", "int64") == [[2**53 + 1, -3, 100, 1]]
    assert read("18446744073709551615\n", "uint64") == [[2**64 - 1]]
    for cell in "128", "1.5", "nan":
        with pytest.raises(FeedError, match=f"row 2, column 1: int8 cannot hold '{cell}'"):
            read(f"1\n{cell}\n", "int8")


def test_columns_are_picked_by_name_or_number(read):
    content = "id,a,b,y\nfirst,1,2,0\nsecond,3,4,1\n"
    assert read(content, part="y,2-3") == [[0, 1, 2], [1, 3, 4]]
    with pytest.raises(FeedError, match="no column '5'; it has 4 columns"):
        read(content, part="5")
    with pytest.raises(FeedError, match="such as 'first'; write classes as numbers"):
        read(content, part="id")
