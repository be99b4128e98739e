"""CSV as people save it gives the clean file's numbers, or an error that says where and why."""

import tracemalloc

import numpy as np
import pytest

from samediff import FeedError
from samediff.cli.csv_rows import Dialect
from samediff.cli.csv_tables import Table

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
def test_every_spreadsheet_dialect_reads_as_the_clean_file(read, content):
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
        ("id,a,b\nfirst,,\nsecond,1,2\n", "row 2, column 1: 'first' is not a number"),
        ("1,2,3\n4,5\n7,8,9\n", "row 2, column 3: the cell is empty"),
        ("1,2,3\n4,5,6,7\n7,8,9\n", "row 2, column 4: this row has 4 cells"),
        ("y\n1,5\n2,5\n", "row 2: '1,5' may be one number or two"),
        ("y\n1\n2\n3,5\n", "row 4: '3,5' may be one number or two"),
        ("1,2,3\nTotal,2,3\n", "row 2: 'Total' seems to start a row of totals"),
        ("1,2,1_000\n", "column 3: '1_000' is not a number"),
        ('1,2,3\n4,"5,6\n', "row 2: check its quotes"),
        ("1.5;2\n3;4,5\n", "row 2, column 2: '4,5' has another decimal mark than '1.5'"),
        ("1,2,1e999\n", "column 3: float64 cannot hold '1e999'"),
        ("1,2".encode("utf-16-le"), "save it as CSV in UTF-8"),
    ],
)
def test_an_error_names_its_row_and_column(read, content, message):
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
def test_an_ambiguous_file_asks_for_an_option(read, content, option, one_way, other_way):
    with pytest.raises(FeedError, match=f"row 1.*--{option}"):
        read(content)
    for setting, expected in one_way, other_way:
        assert read(content, **{option: setting}) == expected


def test_one_column_with_decimal_commas(read):
    assert read("y\n1,5\n2\n", decimal=",") == [[1.5], [2]]
    assert read("1,5\n2,25\n", width=2) == [[1, 5], [2, 25]]


def test_a_gap_in_a_single_column_is_not_skipped(read):
    with pytest.raises(FeedError, match="row 2: in a single column, an empty row may be a missing"):
        read("1\n\n2\n3\n")
    for content in "y\r\r\n1\r\r\n2\r\r\n3\r\r\n", "\ny\n1\n2\n3\n\n\n":
        assert read(content) == [[1], [2], [3]]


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
    assert read(content, part="Y, A") == [[0, 1], [1, 3]]
    assert read("a,A\n1,2\n", part="A") == [[2]]
    with pytest.raises(FeedError, match="several columns named 'Ab'; write 1 or 2"):
        read("ab,AB\n1,2\n", part="Ab")


def test_spaces_separate_numbers_from_words(read):
    assert read("a b kind\n1 2.5 cat\n3 4 dog\n", part="a,b") == [[1, 2.5], [3, 4]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["Größe", "coût", "año", "Preis €", "€", "é", "Ä", "m²", "œuf"])
def test_names_are_decoded(read, name, encoding):
    assert read(f"b;{name}\r\n1;2\r\n".encode(encoding), part=name) == [[2]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_the_only_accent_may_be_in_the_last_row(tmp_path, encoding):
    path = tmp_path / "data.csv"
    path.write_bytes((f"1,{'hiver' * 40}\n" * 2000 + "2,été\n").encode(encoding))
    assert list(Table(path, Dialect()).cells([1]))[-1] == "été"


def test_late_rows_settle_the_decimal_mark_and_are_checked(read):
    many = "1.234;5\n" * 3000
    assert read(many + "0,5;6\n") == [[1234, 5]] * 3000 + [[0.5, 6]]
    with pytest.raises(FeedError, match=r"row 3002, column 2: 'x' is not a number; correct it\n"):
        read(many + "0,5;6\n1;x\n")


@pytest.mark.parametrize(
    ("row", "expected", "encoding"),
    [
        (",".join("0123456789" * 2), [*range(10)] * 2, "utf-8"),
        ('"1.5","2","-3"', [1.5, 2, -3], "utf-8-sig"),
        ("1,5;2,25;3", [1.5, 2.25, 3], "utf-16"),
        ("1,2,some text", [1, 2], "utf-8"),
    ],
)
def test_reading_takes_at_most_four_times_the_size_of_the_file(tmp_path, row, expected, encoding):
    path = tmp_path / "data.csv"

    def measure(size):
        path.write_text(f"{row}\n" * (size // len(row.encode(encoding))), encoding)
        tracemalloc.start()
        try:
            found = Table(path, Dialect()).read(range(len(expected)), np.dtype("float32"), None)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert (found == expected).all()
        return np.array([peak, path.stat().st_size])

    # The first call imports, and the difference leaves out what any file costs.
    _, small, large = map(measure, (100, 200_000, 400_000))
    memory, size = large - small
    assert memory < 4 * size
