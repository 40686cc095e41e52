"""Text files as people really save them."""

import gzip

import pytest

from tests.convert.support import edge_rows

pytestmark = pytest.mark.slow

CLEAN = "source,target,weight\nZoë,b,0.5\nb,c,1250.25\nc,Zoë,2\n"
ROWS = [("Zoë", "b", 0.5), ("b", "c", 1250.25), ("c", "Zoë", 2)]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAME_AS_CLEAN = {
    "clean": CLEAN,
    "gzipped": gzip.compress(CLEAN.encode()),
    **{
        name: CLEAN.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")
    },
    "an accent apart": CLEAN.replace("ë", "e\u0308", 1),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "spaces and decimal commas": EUROPEAN.replace(";", " "),
    "grouped": EUROPEAN.replace("1250", "1.250"),
    "grouped in quotes": CLEAN.replace("1250.25", '"1,250.25"'),
    "quoted": "".join('"' + '", "'.join(line.split(",")) + '"\n' for line in CLEAN.splitlines()),
    "Excel's hint": f"sep=;\n{EUROPEAN}",
    "comments": "# It's \"mine\n% too\n" + CLEAN.replace("\nb,", "\n# a, b, c\nb,"),
    "header as a comment": f"# Edges\n# {CLEAN}",
    "title": f"Edges of March, final\n\n{CLEAN}",
    "title in cells": f"Edges,,\nExported:,2024-03-01,\n,,\n{CLEAN}",
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "names in other case": CLEAN.replace("source,target,weight", " Source ID,TARGET,Weight "),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "joined files": CLEAN.replace("\nb,", "\n\ufeffsource,target,weight\nb,"),
    "other order": "weight,to,from\n0.5,b,Zoë\n1250.25,c,b\n2,Zoë,c\n",
    "pandas' index": ",u,v,weight\n0,Zoë,b,0.5\n1,b,c,1250.25\n2,c,Zoë,2\n",
    "R's row names": '"u" "v" "weight"\n"1" "Zoë" "b" 0.5\n"2" "b" "c" 1250.25\n"3" "c" "Zoë" 2\n',
    "line break in a cell": 'src,dst,weight,n\nZoë,b,0.5,"x\n# y"\nb,c,1250.25,\nc,Zoë,2,5" disk\n',
}


@pytest.mark.usefixtures("any_memory")
@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_file_gives_the_same_graph_as_a_clean_one(name, convert):
    assert edge_rows(convert(SAME_AS_CLEAN[name]), "edge_weight") == ROWS


@pytest.mark.parametrize(
    "text",
    [
        "1,2\n2,30\n",
        "1 2\n2\t30\n",
        "a,b\n1,2\n2,30\n",
        "My graph\n1,2\n2,30\n",
        "1.0,2\n2,30.0\n",
        "1.000000000000000000e+00 2.000000000000000000e+00\n2 3.000000000000000000e+01\n",
        ",0,1\n0,1,2\n1,2,30\n",
        "1 2 0,5\n2 30 1,5\n",
        "# Date: 2024-01-01 12:00\n1 2 100\n2 30 200\n",
    ],
)
def test_integer_ids_with_and_without_a_header(text, convert):
    assert edge_rows(convert(text)) == [(1, 2), (2, 30)]


@pytest.mark.parametrize(
    ("text", "flags", "rows"),
    [
        ("a,b\nb,c\n", [], [("a", "b"), ("b", "c")]),
        ("a,b\nc,d\n", ["--no-header"], [("a", "b"), ("c", "d")]),
        ("a,b\nc,d\n", ["--header"], [("c", "d")]),
        ("1,2\n3,4\n", ["--header"], [(3, 4)]),
        ("# src dst\n1 2\n3 4\n", ["--header"], [(1, 2), (3, 4)]),
        ("# time u v\n9 1 2\n", ["--header"], [(1, 2)]),
        ("# time in seconds\n1 2 9\n", ["--no-header"], [(1, 2)]),
        ("Friends, 2024\nsrc,dst\na,b\n", [], [("a", "b")]),
        ("Source,my survey\nsrc,dst\na,b\n", [], [("a", "b")]),
        ("Date,2024-01-01\nsrc,dst\n1,2\n", [], [(1, 2)]),
        ("a,b\nb,a\nfrom,to\n", [], [("a", "b"), ("b", "a"), ("from", "to")]),
        ("y,a\na,y\n", ["--no-header"], [("a", "y"), ("y", "a")]),
        ("a,b,\nb,c,\nc,a,1\nc,b,2\n", [], [("a", "b"), ("b", "c"), ("c", "a"), ("c", "b")]),
        ("New York,Rome\nRome,San Juan\n", [], [("New York", "Rome"), ("Rome", "San Juan")]),
        ('src,dst\n"a;b, c","say ""x"""\nNa,Nan\n', [], [("Na", "Nan"), ("a;b, c", 'say "x"')]),
        ("src,dst\n007,010\n", [], [("007", "010")]),
        ("src,dst\n007,7\n1.0,1\n", ["--text-ids"], [("007", "7"), ("1.0", "1")]),
        (f"-5,{2**63 - 1}\n", [], [(-5, 2**63 - 1)]),
        (f"5,{2**64}\n", [], [("5", str(2**64))]),
        ("src,dst\n#a,#b\n", ["--comment", ""], [("#a", "#b")]),
        ("1,2\n#3,4\n", ["--comment", "#"], [(1, 2)]),
        ("1:2\n", ["--delimiter", ":"], [(1, 2)]),
        ("src,dst\nж,я\n".encode("cp1251"), ["--encoding", "cp1251"], [("ж", "я")]),
        ("k,My U,v\n5,1,2\n", ["--src", "my_u", "--dst", "3"], [(1, 2)]),
    ],
)
def test_ids_and_options(text, flags, rows, convert):
    assert edge_rows(convert(text, *flags)) == rows


@pytest.mark.parametrize(
    ("first", "second", "flags"),
    [
        ("1706745600", "1707827400", []),
        ("1706745600.0", "1707827400.75", []),
        ("2024-02-01", "2024-02-13 12:30", []),
        ("2024-02-01T01:00:00+01:00", "2024-02-13T12:30:00.5Z", []),
        ("2024-02-01 01:00 UTC+01:00", "Tue Feb 13 2024 07:30:00 GMT-0500", []),
        ("2024/2/1", "2024/2/13 12:30", []),
        ("01/02/2024", "13/02/2024 12:30", []),
        ("2/1/24", "2/13/24 12:30 PM", []),
        ("01.02.2024", "13.02.2024 12:30:00", []),
        ("1 Feb 2024", '"February 13, 2024 12:30"', []),
        ("202402010000", "202402131230", ["--date-format", "%Y%m%d%H%M"]),
    ],
)
def test_dates_become_seconds(first, second, flags, convert):
    graph = convert(f"src,dst,date\n1,2,{first}\n1,3,{second}\n", *flags)
    assert graph.edge_time.tolist() == [1706745600, 1707827400]


def test_nanoseconds_stay_exact(convert):
    assert convert(f"src,dst,time\n1,2,{2**62 + 1}\n").edge_time.tolist() == [2**62 + 1]


@pytest.mark.parametrize(("mark", "weight"), [(",", 1.25), (".", 1250)])
def test_decimal_mark_can_be_given(mark, weight, convert):
    assert convert("src;dst;weight\n1;2;1,250\n", "--decimal", mark).edge_weight.tolist() == [
        weight
    ]


LONG = "src,dst,weight\n" + "".join(f"{i},{i + 1},0.5\n" for i in range(100))


@pytest.mark.usefixtures("any_memory")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{LONG}\n# note\n7,8\n", "line 104: expected 3 cells, but found 2"),
        (f"{LONG}7,8,1,9\n", "line 102: expected 3 cells, but found 4"),
        (f"{LONG}7,,1\n", "line 102: column 'dst' is empty"),
        (f"{LONG}7,NA,1\n", "line 102: column 'dst' holds 'NA', but an id is needed"),
        (f"{LONG}7,8.5,1\n", "line 102: .* but other ids are integers"),
        (f'{LONG}7,"4,000",1\n', "line 102: .* but other ids are integers"),
        (f"{LONG}1E+15,8,1\n", "line 102: .* spreadsheet rounds"),
        (f"{LONG}007,8,1\n", "line 102: .* leading zeros"),
        (f"{LONG}1.23457E+15,8,1\n", "line 102: .* spreadsheet rounds"),
        (f"{LONG}7,8,heavy\n", "line 102: column 'weight' holds 'heavy', which is not a number"),
        (f"{LONG}7,8,\n", "line 102: column 'weight' is empty"),
        (f"{LONG}7,8,1e60\n", "line 102: .* finite"),
        (f'{LONG}7,8,"0,5"\n', "line 102: .* decimal mark is '.'"),
        (f'{LONG}7,8,"1\n9,9,1\n', "line 102: a quote does not end"),
        (f"{LONG}#7,8,1\n", "line 102: .* could be a comment or a row"),
        (f"{LONG}7,8,\0\n", "line 102: this is not text"),
        (LONG.encode() + b"7,\x81,1\n", "line 102: .* --encoding"),
        ("5\n1,2\n2,3\n3,4\n", "line 1: expected 2 cells"),
        ("5,\n1,2\n2,3\n3,4\n", "line 1: column 2 is empty"),
        ("a,b\nc,d\n", "line 1: .* Pass --header or --no-header"),
        ("y,a\na,b\nb,y\n", "line 1: .* or a row of data"),
        ("a,b,NA\nc,d,2\nd,c,3\n", "line 1: .* or a row of data"),
        ("# time in seconds\n1 2 9\n", "line 1: .* or a comment"),
        ("src;dst;weight\n1;2;1,250\n", "line 2: .* fraction or thousands"),
        ("src,dst,date\n1,2,01/02/2024\n", "line 2: .* day or the month first"),
        ("src,dst,date\n1,2,13/02/2024\n1,2,02/13/2024\n", "line 3: .* other way round"),
        ("src,dst,date\n1,2,2024-02-01\n1,2,2024-02-30\n", "line 3: .* not a date"),
        ("src,dst,date\n1,2,March 5\n", "line 2: .* not a whole date"),
        ("src,dst,time\n1,2,0.5\n", "line 2: .* smaller unit"),
        ("src,dst,time\n1,2,5\n1,2,\n", "line 3: .* needs a time"),
        ("id,friend,since\n1,2,2020\n", "--src and --dst could be among"),
        ("user,item,target\n1,2,0\n", "--src could be among the columns 'user', 'item'"),
        ("0,1,2,3\n4,5,6,7\n5,4,6,7\n", "line 1: .* or a row of data"),
        ("src,dst,date\n1,2,24-01-15\n", "line 2: .* year first or last"),
        ("src;dst;weight\n1;2;1.250\n2;1;12.000\n", "line 2: .* fraction or thousands"),
        ("src,source,dst\n1,2,3\n", "--src could be any of"),
        ("1\n2\n", "needs a column of sources and one of destinations"),
        ("", "has no rows"),
        ("src,dst\n", "has no rows"),
        (gzip.compress(LONG.encode())[:-20], "damaged or cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 70 else "",
)
def test_fault_is_named_with_its_file_and_line(text, message, convert, tmp_path):
    with pytest.raises(ValueError, match=rf"edges\.csv.*{message}"):
        convert(text)
    assert [path.name for path in tmp_path.iterdir()] == ["edges.csv"]


def test_whatever_is_left_out_is_reported(convert, capsys):
    convert("My graph\nsrc,dst,colour\n1,2,red\n# note\nsrc,dst,colour\n2,1,red\n", "--undirected")
    said = capsys.readouterr().err
    assert "line 1: skipped the title 'My graph'" in said
    assert "not used: column 'colour'" in said
    assert "skipped as comments: 1" in said
    assert "skipped as repeats of the header: 1" in said
    assert "Merged 2 duplicate edges" in said


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("label\n0\n\n1\n2\n", ", line 3: without ids, it is unclear"),
        ("label\n3000000001\n3000000002\n", ": .* float32 would merge some"),
    ],
)
def test_labels_are_neither_shifted_nor_merged(nodes, message, convert):
    with pytest.raises(ValueError, match=rf"nodes\.csv{message}"):
        convert("0,1\n", "--id", "", nodes=nodes)
