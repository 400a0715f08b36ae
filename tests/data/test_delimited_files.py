"""No row of a delimited file changes how another reads."""

import csv
import gzip
import io
import os
import random
import subprocess
import sys
from dataclasses import replace

import pytest

import leakbound as lb
from leakbound._data.backends.duckdb.backend import open_database
from leakbound._data.columns import Column, Reading
from leakbound._data.files import text
from leakbound._data.files.delimited import copies
from leakbound._data.files.delimited.reader import load_delimited
from leakbound._data.files.formats import load
from stored import cells


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


PIECES = ["a", "7", "é", " ", "  ", ",", ";", "\t", "|", '"', "'", "\\", "#", "\ufeff", "\x1a"]
ENDS = ["\n", "\r\n", "\r"]


def random_row(rng, delimiter, mess):
    def cell():
        inner = "".join(rng.choices(PIECES + ENDS * (rng.random() < mess), k=rng.randrange(4)))
        if rng.random() < mess / 4:
            return inner
        if rng.random() < 0.5:
            return rng.choice(["", "a", " 7 ", 'a"b', "é'"])
        before, after = (" " * rng.randrange(4 if rng.random() < mess else 2) for _ in "ab")
        return before + '"' + inner.replace('"', '""') + '"' + after

    width = rng.choice([1, 2, 4, 4]) if rng.random() < mess / 3 else 3
    return delimiter.join(cell() for _ in range(width))


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
@pytest.mark.slow
def test_an_added_row_has_the_file_refused_or_changes_no_other(seed, saved):
    rng, compared, columns = random.Random(seed), 0, [Column(name, "text") for name in "xyz"]
    with open_database() as database:

        def stored(lines, reading):
            try:
                raw = load(database, saved("".join(lines)), columns, reading)
            except lb.LeakboundError:
                return None
            return database.rows(f"SELECT r0, r1, r2 FROM ({raw.sql}) WHERE NOT blank")

        for _ in range(40):
            delimiter, end = rng.choice(",;\t|"), rng.choice(ENDS[:2] * 2 + ENDS)
            title = rng.choice(["", "", "\ufeff", f'A "title{end}{end}', f'"{end}'])
            top, reading = [title + delimiter.join("xyz") + end], Reading()
            if rng.random() < 0.2:
                top, reading = ["\ufeff"], Reading(header=list("xyz"))
            rows = [random_row(rng, delimiter, rng.choice([0, 0, 0, 0.2])) + end for _ in range(4)]
            if (before := stored(top + rows, reading)) is None:
                continue
            for _ in range(3):
                at, added = rng.randrange(5), random_row(rng, delimiter, 0.5) + rng.choice(ENDS)
                after = stored([*top, *rows[:at], added, *rows[at:]], reading)
                if after is not None:
                    compared += 1
                    # Line ends outside quotes make several rows of the added text.
                    new = len(after) - len(before)
                    others = [after[:n] + after[n + new :] for n in range(len(before) + 1)]
                    assert before in others, (top, rows, at, added)
    assert compared > 30


ODD_ROWS = [
    *("", "", " ", ",,", ",,,,,", ",,,,,a", '""', "x,y", "x,y,z", '"x","y","z",', "x,y,z,a"),
    *("1,2,3,", "1,2,3,,,a", '"a","b","c","d"', '1,2,"a  "', '1,a  "b,3', '1,"b"  ,3'),
    *('1,"a\n\n2,b",3', '1,"a\n2q,",3', '1,2,3,"', '"'),
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_a_file_reads_the_same_in_place_by_line_and_by_cell(seed, saved):
    rng, columns = random.Random(seed), [Column(name, "text") for name in "xyz"]
    with open_database() as database:

        def outcome(file):
            try:
                raw = load_delimited(database, file, columns, Reading())
            except lb.LeakboundError as error:
                return str(error)
            rows = database.rows(f"SELECT blank, [r0, r1, r2] FROM ({raw.sql})")
            return [(raw.place(at), row) for at, (blank, row) in enumerate(rows) if not blank]

        for odd in ODD_ROWS:
            top = rng.choice(["x,y,z", '"x","y","z"', "Title\n\nx,y,z"])
            rows = [odd, *rng.choices([odd, "1,2,3", ""], k=2)]
            rng.shuffle(rows)
            content = "".join(row + rng.choice(ENDS) for row in [top, *rows])
            file = text.as_text(saved(content), None, database.scratch)
            assert file.is_tidy
            assert outcome(file) == outcome(replace(file, is_tidy=False)), content


@pytest.mark.parametrize(
    ("rows", "parsed_from"),
    [
        ("1,a\n\n2,b\r\n \n,\n", "place"),
        ('1,"a  "\n\n2,b\n,\n', "place"),
        ('1,"a\nb"\n2,b\n', "lines"),
        ("1,a,\n2,b,\n", "lines"),
        ('1,  "a"\n2,b\n', "cells"),
    ],
)
def test_common_irregularities_need_no_row_for_each_cell(rows, parsed_from, saved):
    with open_database() as database:
        raw = load(database, saved("x,y\n" + rows), [Column("x", "number")], Reading())
        assert database.rows("SELECT c0 FROM numbered ORDER BY row") == [(1,), (2,)]
        way = "cells" if (database.scratch / "cells").exists() else "lines"
        assert ("place" if "read_csv" in raw.sql else way) == parsed_from


def test_no_record_is_split_between_batches(saved, monkeypatch):
    monkeypatch.setattr(copies, "_BATCH", 7)
    path = saved("x,y,z\n" + "".join(f'{n},  "a\nb",{-n}\n' for n in range(1, 12)))
    assert cells(path, "x", "z") == [(f"{n}", f"{-n}") for n in range(1, 12)]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("odd", ['"a\nb"', '  "a"'])
def test_a_million_irregular_rows_fit_in_little_memory(odd, saved):
    row = "1234,north,56,789.01,2026-01-05,someone,3,"
    path = saved(f"a,b,c,d,e,f,g,h\n{row}{odd}\n" + f"{row}a note\n" * 10**6)
    script = (
        "import pathlib, re, sys\n"
        "from leakbound._data.columns import Column, Reading\n"
        "from leakbound._data.source import open_table\n"
        "with open_table(pathlib.Path(sys.argv[1]), [Column('c', 'number')], Reading()) as d:\n"
        "    print(*d.rows('SELECT sum(c0)::BIGINT FROM clean')[0])\n"
        "print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    )
    total, kilobytes = subprocess.check_output([sys.executable, "-c", script, path]).split()
    assert int(total) == 56 * (10**6 + 1)
    assert int(kilobytes) < 400_000


@pytest.mark.parametrize("last", ["", '3,  "Kim, Bo",0,late\n', "3,Kim,0,late\r\n", "\n \n"])
@pytest.mark.parametrize("padding", ["", " ", "   "])
def test_padding_around_quotes_is_no_part_of_a_cell(padding, last, saved):
    row = f'1,{padding}"Lee,  ""Ann"""{padding},9,\n'
    path = saved("id,name,z,note\n" + row * 2 + last)
    assert cells(path, "name", "z")[:2] == [('Lee,  "Ann"', "9")] * 2


def test_padding_is_seen_across_two_chunks(saved):
    chunk = text.LONGEST_ROW // 8
    for lead in range(chunk - 8, chunk - 3):
        assert cells(saved("x,y\n" + "a" * lead + ',  "b"\n'), "y") == ["b"]


def test_a_row_cannot_turn_trailing_delimiters_into_row_names(saved):
    header, rows = '"x","y"\n', '"a","2",\n' * 2
    assert cells(saved(header + rows), "x") == ["a", "a"]
    for other in ('"1","2","3"\n' + rows, '"1","2",\n'):
        with pytest.raises(lb.LeakboundError, match="3 cells and the header 2"):
            cells(saved(header + other), "x")


def test_an_unquoted_comma_in_every_row_is_no_row_name(saved):
    with pytest.raises(lb.LeakboundError, match="line 2, column 3"):
        cells(saved("x,y\n1,2,5\n2,3,5\n"), "y")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["cp1250", "utf-16", "utf-16-be", "utf-8", "utf-8-sig"])
def test_a_declared_encoding(encoding, pack, saved):
    mark = "\ufeff" if encoding in ("utf-8", "utf-16-be") else ""
    path = saved(pack(f'{mark}"city";n\r\nŁódź;1\r\n'.encode(encoding)))
    assert cells(path, "city", encoding=encoding) == ["Łódź"]


@pytest.mark.parametrize("encoding", ["ascii", "utf-16", "idna", "punycode"])
def test_a_wrong_encoding(encoding, saved):
    words = "`encoding`" if encoding in ("ascii", "utf-16") else "must be the name of an encoding"
    with pytest.raises(lb.LeakboundError, match=words):
        cells(saved("city\nŁódź\n"), "city", encoding=encoding)


@pytest.mark.parametrize("start", ["", "\ufeff", "\n"])
def test_a_file_with_no_header(start, saved):
    path = saved(start + '"Ann;";52\nBob;40\n')
    assert cells(path, "2", "1", header=False) == [("52", "Ann;"), ("40", "Bob")]
    assert cells(path, "age", header=["name", "age"]) == ["52", "40"]
    assert len(cells(path, header=False)) == 2
    with pytest.raises(lb.LeakboundError, match="check `header`"):
        cells(path, "name", header=["name"])


def test_the_rest_of_a_wrapped_header_is_no_record(saved):
    with pytest.raises(lb.LeakboundError, match=r"line 1: .* on one line"):
        cells(saved('a,"paid\n(net, EUR)"\n1,2\n'), "a")


def test_given_names_replace_the_header_line(saved):
    assert cells(saved("Title\nq1,q2\n1,2\n"), "b", header=["a", "b"], header_line=2) == ["2"]


def test_with_no_header_no_row_chooses_the_delimiter(saved):
    with pytest.raises(lb.LeakboundError, match="no one delimiter"):
        cells(saved("1,5;2\n2,5;3\n"), "1", header=False)


@pytest.mark.parametrize(
    "content",
    [
        "Ann,52\nBob,40\n",
        "Ann,2026-01-05\n",
        "Ann,ill\nBob,well\nCy,ill\n",
        "7\n8\n",
        "Ann,Bern\nBob,Rome\nCy,Oslo\n",
        "Ann,Bern\nBob,Rome\nCy,Rome\n",
        "Ann\n",
        "Ann,NA\nBob,40\n",
        "Ann,Bern,\nBob,Rome,40\n",
        "Ann,12a\nBob,40\n",
        "Ann,Y\nBob,N\n",
        "Ann,EUR 5\nBob,40\n",
        "Ann,Dec 5 2026\nBob,2026-12-06\n",
        "BERN\n" + "Bern\n" * 30,
        ",Region\nid,region\n1,north\n2,north\n",
    ],
)
def test_a_bare_count_never_takes_a_likely_record_for_the_header(content, saved):
    with pytest.raises(lb.LeakboundError, match=r"line 1: could be a record.*header = false"):
        cells(saved(content))
    assert len(cells(saved(content), header=False)) == content.count("\n")
    assert len(cells(saved(content), header_line=1)) == content.count("\n") - 1


@pytest.mark.parametrize(
    "column",
    [
        ["52", "NA"],
        ["EUR 7", "$5"],
        ["Dec 5 2026"] * 2,
        ["true", "no"],
        ["yes", "no"],
        ["ill", "well"] * 10,
    ],
)
def test_a_bare_count_knows_a_header_by_the_cells_below_it(column, saved):
    rows = "".join(f"person {n},{cell}\n" for n, cell in enumerate(column))
    assert len(cells(saved("name,q1\n" + rows))) == len(column)


@pytest.mark.parametrize("units", [",kg,", ",kg,2026"])
def test_a_bare_count_never_takes_a_row_of_units_for_a_record(units, saved):
    with pytest.raises(lb.LeakboundError, match=r"line 2: .* units.*header_line"):
        cells(saved(f"id,weight,pay\n{units}\n1,70,5\n"))


@pytest.mark.parametrize("first", ["1,30,Oslo", "1,refused,2026-01-05", '1,30,"a\nb, c\nd"'])
def test_a_bare_count_takes_an_unusual_first_record_for_one(first, saved):
    assert len(cells(saved(f"id,age,note\n{first}\n" + "2,40,Bern\n3,50,Rome\n" * 15))) == 31


def test_a_title_above_the_column_of_its_name(saved):
    path = saved(",Region\nid,region\n1,north\n")
    with pytest.raises(lb.LeakboundError, match=r"line 1: could be a title.*header_line"):
        cells(path, "region")
    assert cells(path, "region", header_line=2) == ["north"]


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_cells_come_back_as_the_csv_module_wrote_them(delimiter, saved):
    # Some of the pieces look like what the reader's own copy adds.
    rng, pieces = random.Random(0), [*PIECES[:-1], "\n", "\n", "q", delimiter * 2, 'the"end']
    rows = [["".join(rng.choices(pieces, k=rng.randrange(1, 9))) for _ in "xy"] for _ in range(500)]
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL)
    writer.writerows([["x", "y", "z"], *([*row, 1] for row in rows)])
    columns, reading = [Column(name, "text") for name in "xy"], Reading(multiline_cells=True)
    with open_database() as database:
        raw = load(database, saved(file.getvalue()), columns, reading)
        assert database.rows(f"SELECT [r0, r1] FROM ({raw.sql})") == [(row,) for row in rows]


@pytest.mark.parametrize("after", [0, 3, pytest.param(200_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("row", "place"), [('"a,b', "'x'"), ('a,"b', "2"), ('a,"b"c', "2")])
def test_no_row_is_lost_to_an_open_quote(row, place, after, saved):
    path = saved(f'x,y\n"two\nlines",1\n{row}\n' + f"{'a' * 200},1\n" * after)
    with pytest.raises(lb.LeakboundError, match=f"line 4, column {place}: has a quote"):
        cells(path, "x")


def test_a_hint_quotes_only_a_declared_header(saved):
    path = saved("Ann,smoker,diabetic\nBob,never,healthy\n")
    with pytest.raises(lb.LeakboundError, match="did you mean column 3") as caught:
        cells(path, "smoker", "diabetes")
    assert "diabetic" not in str(caught.value)
    with pytest.raises(lb.LeakboundError, match="did you mean 'diabetic'"):
        cells(path, "diabetes", header_line=1)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("before", [0, 100])
def test_the_limit_on_a_row(before, pack, saved):
    top = b"x\n" + b"1\n" * before
    assert len(cells(saved(pack(top + b"a" * 1_900_000)), "x")[-1]) == 1_900_000
    for row in (b"a" * 2_100_000, "é".encode() * 1_100_000):
        with pytest.raises(lb.LeakboundError, match=f"line {before + 2}: .* more than 2 MB"):
            cells(saved(pack(top + row + b"\n1\n")), "x")


@pytest.mark.slow
def test_a_wide_file(saved):
    header = ",".join(f"v{n}" for n in range(20_000))
    path = saved(f'{header}\n{"," * 19_999}"a,b"\n{"," * 19_999}\n{"1," * 19_999}\n')
    assert cells(path, "v19999", "v7") == [("a,b", None), (None, "1")]
    assert cells(path, "v0") == [None, "1"]


@pytest.mark.parametrize("name", ["b\\[1].csv", "b[1].csv", "b*.csv", "b\\?.csv"])
def test_a_name_is_no_pattern(name, saved, tmp_path):
    (tmp_path / "b").mkdir()
    for other in ("b1.csv", "b/[1].csv", "b/1.csv", "b/?.csv", "b\\1.csv"):
        saved("x\nother\n", other)
    assert cells(saved("x\nown\n", name), "x") == ["own"]


def test_the_calendar_is_not_the_locale_s():
    script = (
        "from leakbound._data.backends.duckdb.backend import open_database\n"
        "with open_database() as d: print(*d.rows(\"SELECT year(TIMESTAMPTZ '2026-01-05')\")[0])"
    )
    thai = os.environ | {"LC_ALL": "th_TH.UTF-8"}
    assert subprocess.check_output([sys.executable, "-c", script], env=thai).split() == [b"2026"]


# Ctrl-Z has the file parsed one cell to a row.
BOTH_PATHS = pytest.mark.parametrize("end", ["\n", "\n\x1a"])


@BOTH_PATHS
@pytest.mark.parametrize("more", [0, 496, 600])
def test_only_a_whole_row_is_the_header_again(more, end, saved):
    def table(*rows):
        return saved("\n".join(row.replace("*", "v," * more) for row in rows) + end)

    assert cells(table(",,*name,x", ",,*a,1", ",,*name,x", ",,*b,2"), "x") == ["1", "2"]
    assert cells(table(",g,*x", ",g,*1", ",g,*x", ",g,*2"), "g") == ["g", "g"]


@BOTH_PATHS
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("header", ['"a","b"', "a, b", '"a ""1""", "b"', ",b"])
def test_joined_files(header, mark, end, saved):
    assert cells(saved(f"{mark}{header}\n1,2\n{mark}{header}\n3,4{end}"), "b") == ["2", "4"]


@BOTH_PATHS
@pytest.mark.parametrize("row", ["\ufeffAnn,1", '\ufeff"Ann",1', '\ufeff\ufeff"Ann",1'])
def test_a_byte_order_mark_is_no_part_of_any_row(row, end, saved):
    assert cells(saved(row + end), "1", header=False) == ["Ann"]
    assert cells(saved(f"Bob,2\n{row}{end}"), "1", header=False) == ["Bob", "Ann"]


def test_a_trailing_delimiter_or_a_row_name(saved):
    rows = '\n"1","10",\n"2","20",\n'
    with pytest.raises(lb.LeakboundError, match=r"line 2, column 3.*R's row names.*header_line"):
        cells(saved('"id","x"' + rows), "id")
    assert cells(saved('"id","x",""' + rows), "id") == ["1", "2"]
    assert cells(saved('"","id","x"' + rows), "id") == ["10", "20"]
    named = {"header": ["id", "x", "spare"], "header_line": 1}
    assert cells(saved('"id","x"' + rows), "x", **named) == ["10", "20"]


@pytest.mark.parametrize(
    ("row", "place"), [("Bob,healthy", "3"), ('Bob,ill,"a', "3"), ("Bob", "'Diabetes'")]
)
def test_an_error_names_only_the_plan_s_columns(row, place, saved):
    with pytest.raises(lb.LeakboundError, match=f"line 2, column {place}:") as caught:
        cells(saved(f"Ann Lee,diabetes,Secret\n{row}\n"), "Diabetes")
    assert "Secret" not in str(caught.value)


@pytest.mark.parametrize("title", ["Person,\n,", "Person\n", "Person,2026\n"])
@pytest.mark.parametrize("table", ["visit,person\n1,ann", "visit;person\n1;ann"])
def test_a_title_that_is_a_column_s_name(title, table, saved):
    path = saved(f"{title}\n{table}\n")
    with pytest.raises(lb.LeakboundError, match=r"line 1: could be a title.*line 3.*header_line"):
        cells(path, "person", kind="id")
    assert cells(path, "person", kind="id", header_line=3) == ["ann"]


def test_a_name_in_its_own_column_is_a_record_unless_its_line_is_wider(saved):
    for table in ("id,smoker\n1,smoker\n", "smoker,id\nsmoker,1\n", "smoker\nsmoker\n"):
        assert cells(saved(table), "smoker") == ["smoker"]
    with pytest.raises(lb.LeakboundError, match="header_line"):
        cells(saved("Region,\nregion,id\nnorth,1\n"), "region")


@pytest.mark.parametrize("cell", ["price", "size;price;fit;more"])
def test_a_record_may_have_another_columns_name(cell, saved):
    assert cells(saved(f"id,reason,price\n1,{cell},3\n"), "price") == ["3"]
