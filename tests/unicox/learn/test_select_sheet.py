"""Tables as people save them give the clean file's cells, or a message that names the cause."""

import gzip
from math import inf

import pytest

from hwdesc import Error
from unicox.learn.selection import sheet

CLEAN = "chip,tile,order,time\nt4,16,rows,1.5\nt4,32,rows,\na100,16,columns,0.25\n"


@pytest.fixture
def read(tmp_path):
    def run(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return sheet.read(tmp_path / name)

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("1.5", '"1,5"').replace("0.25", '"0,25"'),
        "Timings, in ms\n\n" + CLEAN + ",,,\n\n# the end\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("chip", "Chip").replace("time", "TIME"),
        CLEAN.replace("a100", "chip,tile,order,time\na100"),
        CLEAN.replace("rows,\n", "rows,NaN\n").replace("1.5", "1.5E+00").replace("16", "16.0"),
        '"","chip","tile","order","time"\n"1","t4",16,"rows",1.5\n"2","t4",32,"rows",NA\n'
        '"3","a100",16,"columns",.25',
    ],
)
def test_a_way_of_saving_changes_nothing(read, text):
    found = read(text)
    assert (found.chips, found.times) == (["t4", "t4", "a100"], [1.5, inf, 0.25])
    assert repr(found.columns) == repr({"tile": [16, 32, 16], "order": ["rows", "rows", "columns"]})


def test_gzip(read):
    assert read(gzip.compress(CLEAN.encode()), "table.csv.gz").columns == read(CLEAN).columns
    with pytest.raises(Error, match=r"can't read .*cut\.csv\.gz"):
        read(gzip.compress(CLEAN.encode())[:-12], "cut.csv.gz")


@pytest.mark.parametrize(
    ("cells", "time", "values"),
    [
        (["1,024", "65,536"], "1.5", [1024, 65536]),
        (["512", "65,536"], "1.5", [512, 65536]),
        (["2.000", "65\xa0536", "0,5"], "1,5", [2000, 65536, 0.5]),
        (["128,128", "128,256"], "1.5", ["128,128", "128,256"]),
        (["16,64", "16,128"], "1.5", ["16,64", "16,128"]),
    ],
)
def test_thousands_are_told_from_pairs(read, cells, time, values):
    assert read("chip;n;time\n" + "".join(f"t4;{cell};{time}\n" for cell in cells)).columns["n"] == values


def test_text_stays_as_written(read):
    found = read('chip,id,flag,time\nt4,007,"-O2, -g",1\nt4,8,,2\nt4,9,NA,3\n')
    assert found.columns == {"id": ["007", "8", "9"], "flag": ["-O2, -g", None, "NA"]}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "no header"),
        (CLEAN.replace("time", "ms"), "no header with the columns `chip` and `time`"),
        ("chip,tile,time\n", "no rows"),
        ("chip,time\nt4,1\n", "tells the variants apart"),
        (CLEAN.replace("order", "tile"), "two columns are named `tile`"),
        (CLEAN.replace("order", ""), "column 3 has values but no name"),
        (CLEAN.replace("0.25", "0.25 ms"), "csv:4:1: error: can't use the time `0.25 ms`"),
        (CLEAN.replace("0.25", "0"), "csv:4:1: error: can't use the time `0`"),
        (CLEAN.replace("0.25", "-1"), "csv:4:1: error: can't use the time `-1`"),
        (CLEAN.replace("0.25", "\x1b[2J"), "`\\x1b[2J`"),
        (CLEAN.replace("0.25", "0,25"), "csv:4:1: error: this row has 5 cells, for 4 columns"),
        (CLEAN.replace("32,rows,", "32"), "csv:3:1: error: this row has 2 cells"),
        (CLEAN.replace("32,", '"32,'), "csv:3:1: error: can't read this row"),
        ('chip,tile,time\nt4,1,950\nt4,2,"1,200"\n', "csv:3:1: error: can't tell what the comma"),
        ("chip;tile;time\nt4;1;950\nt4;2;1.200\n", "csv:3:1: error: can't tell what the comma"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0), "must end in .gz"),
    ],
)
def test_what_cant_be_used_is_named(read, content, words):
    with pytest.raises(Error) as raised:
        read(content)
    assert words in str(raised.value)
