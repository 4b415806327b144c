"""Every row of a file's data is read, or the file is refused with the row's own number."""

import gzip

import openpyxl
import pandas as pd
import pytest

from iidlp.cli.outputs import claim
from iidlp.study.data import layouts
from iidlp.study.data.spec import load_spec
from iidlp.study.data.tables import table_files

HEADER = "person,price,days,note"
ROWS = ["zoë,2.5,7,a", "bo,4,30,b", "cy,8,14,c", "di,16,60,d"]
USED = HEADER.split(",")


def assert_is_whole(table):
    assert list(table["person"].texts()) == ["zoë", "bo", "cy", "di"]
    assert table["price"].numbers().tolist() == [2.5, 4, 8, 16]


@pytest.fixture
def read(tmp_path):
    def read(*lines, end="\n"):
        (path := tmp_path / "t.csv").write_bytes(end.join(lines).encode())
        return table_files.read(path, "", USED)

    return read


@pytest.mark.parametrize(
    ("lines", "numbers"),
    [
        ([HEADER, *ROWS], [2, 3, 4, 5]),
        (["", "Survey, wave 2", "  ", HEADER, *ROWS, "", " "], [5, 6, 7, 8]),
        (["Who,Offer,,", "sep=,", HEADER, *ROWS], [4, 5, 6, 7]),
        ([HEADER, ROWS[0], " \t ", "", ",", *ROWS[1:]], [2, 6, 7, 8]),
        ([HEADER + "\r", ROWS[0] + "\r" + ROWS[1], ROWS[2] + "\r", ROWS[3]], [2, 3, 4, 5]),
        ([HEADER, *ROWS[:2], "\ufeff" + HEADER.title(), *ROWS[2:]], [2, 3, 5, 6]),
        ([HEADER, 'zoë,2.5,7,"so, a, b, c\n\nand, d, e, f"', "  ", *ROWS[1:]], [2, 6, 7, 8]),
        ([HEADER, *ROWS[:3], 'di,16,60,"two\nlines"'], [2, 3, 4, 5]),
        ([HEADER, 'zoë, 2.5, 7, "a, ""b"""', 'bo,4,30,5" wide', *ROWS[2:]], [2, 3, 4, 5]),
        ([HEADER, *(row + "," for row in ROWS)], [2, 3, 4, 5]),
        ([HEADER + ",,", *ROWS], [2, 3, 4, 5]),
        (["," + HEADER, *(f"{n},{row}" for n, row in enumerate(ROWS))], [2, 3, 4, 5]),
    ],
)
def test_rows_keep_the_numbers_of_their_lines(read, lines, numbers):
    assert_is_whole(table := read(*lines))
    assert table["price"].rows.tolist() == numbers


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([HEADER, *ROWS * 100, HEADER + ",x", ROWS[0] + ",1"], "line 402 has 5 cells instead of 4"),
        ([HEADER, ROWS[0], HEADER + ",x", *(row + ",1" for row in ROWS)], "line 3 has 5 cells"),
        (["person,price", "al,1", HEADER, *ROWS], "line 1 .* above the header"),
        (["person;price;days", "al;1;2", HEADER, *ROWS], "line 1 .* above the header"),
        (["Survey", ROWS[1], HEADER, *ROWS], "line 2 .* above the header"),
        (["al,1,,x", HEADER, *ROWS], "line 1 .* above the header"),
        ([HEADER, *ROWS, "person,days,price,note", *ROWS], "row 6 is a second header"),
        ([HEADER + ",", *(r + "," for r in ROWS), HEADER + ",x"], "row 6 is a second header"),
        ([HEADER, 'al,1,2,"a\nb"', "", "bo,4", *ROWS], "line 5 has 2 cells instead of 4"),
        ([HEADER, *(f"{n},{row}" for n, row in enumerate(ROWS))], "line 2 has 5 cells"),
        ([HEADER, ROWS[0], 'al,1,2,"x', *ROWS], "line 3 opens a quote"),
        ([HEADER, ROWS[0], 'al,1,2,"x', "short"], "line 3 opens a quote"),
        ([HEADER, ROWS[0], '"al,1,2,x', *ROWS * 50_000], "line 3 opens a quote"),
        ([HEADER, 'al,1,2,"x', *ROWS, 'ed,1,2,y"', *ROWS], "line 2 opens a quote"),
        ([HEADER, 'al,1,2,"x, z', 'ed,1,2,"y, z"', *ROWS], "line 2 "),
        ([HEADER, '"al,1,2,x', 'ed",1,2,y', *ROWS], "line 2 opens a quote"),
        (['person,price,days,"note', *ROWS, 'ed,1,2,y"', *ROWS], "line 1 opens a quote"),
        ([HEADER + "," * 50_000, *ROWS], "more than 50,000 columns"),
        ([HEADER, *ROWS, "Total,30.5,111,"], "row 6 looks like a total"),
        ([HEADER, *ROWS, "Mean,7.63,27.8,all"], "row 6 looks like a total"),
        ([HEADER, *ROWS, ",30.5,,"], "row 6 looks like a total"),
        ([HEADER, *ROWS[:2], "Subtotal,6.5,37,", *ROWS[2:]], "row 4 looks like a total"),
        ([HEADER + ",,", *(row + ",," for row in ROWS), ",,,,al,1"], "row 6, .* under a header"),
        ([HEADER, *ROWS, "\0\0\0"], "line 6 is damaged"),
    ],
)
def test_a_row_that_cannot_be_read_is_named(read, lines, message):
    with pytest.raises(ValueError, match=message):
        read(*lines)


@pytest.mark.parametrize(
    "rows",
    [
        ["average,1,,1", "high,2,3,1", "average,3,4,1", "low,4,5,1"],
        ["shell,1,2,1", "bp,2,3,1", "esso,3,5,1", "total,5,7,1"],
        ["al,5,1,x", "bo,10,2,x", "cy,15,3,x", "di,30,4,"],
        ["al,1,2,price", "person,1,2,note", "cy,1,2,days", "di,1,2,x"],
    ],
)
def test_data_that_resembles_a_total_or_a_header_is_read(read, rows):
    assert len(read(HEADER, *rows)) == 4


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "mac_roman"])
def test_the_spec_s_encoding_reaches_the_reader(tmp_path, encoding):
    spec = {"behaviour": "posted_price", "person": "person", "design": "price"}
    (path := tmp_path / "t.csv").write_bytes("\r\n".join([HEADER, *ROWS]).encode(encoding))
    with pytest.raises(ValueError, match=f"line {1 + (encoding != 'utf-16')} is not in UTF-8"):
        layouts.read_table(load_spec(spec), path, "people")
    stated = load_spec(spec | {"encoding": encoding})
    assert_is_whole(layouts.read_table(stated, path, "people"))
    table_files.write(pd.read_csv(path, encoding=encoding), path)  # as a proposal is written
    assert_is_whole(layouts.read_table(stated, path, "people"))
    with pytest.raises(ValueError, match="unknown encoding 'hex'"):
        load_spec(spec | {"encoding": "hex"})


def test_limits_hold_for_packed_files(tmp_path, monkeypatch):
    (path := tmp_path / "t.csv.gz").write_bytes(
        gzip.compress("\n".join([HEADER, *ROWS, " " * 9999]).encode())
    )
    assert_is_whole(table_files.read(path, "", USED))
    monkeypatch.setattr(table_files, "MAX_BYTES", 999)
    with pytest.raises(ValueError, match="larger than"):
        table_files.read(path, "", USED)


CELLS = [USED, ["zoë", 2.5, 7, "a"], ["bo", 4, 30, "b"], ["cy", 8, 14, "c"], ["di", "16", 60, "d"]]


@pytest.fixture
def workbook(tmp_path):
    def save(merged=None, **sheets):
        book = openpyxl.Workbook()  # Its first sheet stays empty.
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
            if merged:
                sheet.merge_cells(merged)
        book.save(path := tmp_path / "book.xlsx")
        return path

    return save


def test_a_workbook_reads_as_its_text_does(workbook):
    path = workbook("C4:C6", Data=[[], ["Survey"], *CELLS[:4], [], USED, CELLS[4]])
    for decimal in (None, ","):
        assert_is_whole(table := table_files.read(path, "", USED, decimal))
    assert table["price"].rows.tolist() == [4, 5, 6, 9]
    assert table["days"].numbers().tolist() == [7, 7, 7, 60]
    broken = table_files.read(workbook(Data=[*CELLS, ["ed", "#DIV/0!", 1]]), "", USED)
    with pytest.raises(ValueError, match="row 6, column 'price': '#DIV/0!' is not a number"):
        broken["price"].numbers(False)
    with pytest.raises(ValueError, match=r"row 1 .* above the header"):
        table_files.read(workbook(Data=[CELLS[1], *CELLS]), "", USED)


def test_no_sheet_is_lost_without_a_word(workbook):
    with pytest.warns(UserWarning, match="'Notes' is taken for notes"):
        assert_is_whole(table_files.read(workbook(Notes=[["Run in May"]], Data=CELLS), "", USED))
    for second in (CELLS[:2], CELLS[1:2]):
        path = workbook(First=CELLS, Second=second)
        with pytest.raises(ValueError, match=r"'First' and 'Second'.*book\.xlsx#First"):
            table_files.read(path, "", USED)
    assert_is_whole(table_files.read(f"{path}#First", "", USED))
    with pytest.raises(ValueError, match="no sheet 'Third'"):
        table_files.read(f"{path}#Third", "", USED)


def test_a_workbook_is_never_written_over(workbook):
    content = (path := workbook(Data=CELLS)).read_bytes()
    for write in (
        lambda: claim([path], True),
        lambda: table_files.write(pd.DataFrame(CELLS), path),
    ):
        with pytest.raises(ValueError, match="cannot write the workbook"):
            write()
    assert path.read_bytes() == content
    path.write_bytes(content[:-99])
    with pytest.raises(ValueError, match="as a workbook"):
        table_files.read(path, "", USED)
