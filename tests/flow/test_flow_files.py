"""The files of `flow`: their encodings, margins and limits, and that no command overwrites one."""

import math
import os
import tracemalloc

import numpy as np
import openpyxl
import pytest

import leakbound as lb
from leakbound import flow

POLISH = {
    "channel.csv": ",a,b\nŁódź,0.75,0.25\nKraków,0.25,0.75\n",
    "prior.csv": "Kraków,0.6\nŁódź,0.4\n",
    "payoff.csv": "guess,Kraków,Łódź\nżółć,0,2\nb,2,0\n",
    "metric.csv": ",Kraków,Łódź\nKraków,0,2\nŁódź,2,0\n",
}


@pytest.mark.parametrize("encoding", ["cp1250", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("kind", [flow.Channel, flow.Gain, flow.Loss])
def test_a_file_that_is_not_utf_8_needs_its_encoding(kind, encoding, saved):
    file = saved(POLISH["channel.csv"], encoding=encoding)
    with pytest.raises(lb.LeakboundError, match=r"is not UTF-8.*encoding="):
        kind.load(file)
    assert kind.load(file, encoding=encoding).matrix.tolist() == [[0.75, 0.25], [0.25, 0.75]]
    assert flow.Channel.load(file, encoding=encoding).secrets == ("Łódź", "Kraków")


@pytest.mark.parametrize(
    "line",
    [
        "leakage channel.csv --prior prior.csv --gain payoff.csv",
        "capacity channel.csv --loss payoff.csv",
        "capacity channel.csv --metric metric.csv",
        "refines channel.csv channel.csv",
        "design payoff.csv --limit 1 --prior prior.csv --metric metric.csv",
    ],
)
def test_each_command_reads_each_file_in_the_declared_encoding(line, saved, cli):
    for name, text in POLISH.items():
        saved(text, name)
    expected = cli(f"flow {line} --json").json
    for name, text in POLISH.items():
        if name in line:
            saved(text, name, "cp1250")
            cli(f"flow {line}").assert_refused(name, "--encoding")
            saved(text, name)
    for name, text in POLISH.items():
        saved(text, name, "cp1250")
    assert cli(f"flow {line} --json --encoding cp1250").json == expected


@pytest.mark.parametrize("name", ["undefined", "hex", "rot13", "punycode", "unicode_escape", "é"])
def test_a_bad_name_of_an_encoding_is_refused(name, saved, cli):
    saved("1,0\n0,1\n")
    cli(f"flow leakage channel.csv --encoding {name}").assert_refused("--encoding must be", name)


@pytest.mark.parametrize("name", [1252, b"cp1252", "", "utf-8\0", "\udc80"], ids=ascii)
def test_an_encoding_that_is_no_name_is_refused(name, saved):
    with pytest.raises(lb.LeakboundError, match="encoding must be the name"):
        flow.Channel.load(saved("1,0\n"), encoding=name)


def test_a_total_is_no_guess_and_no_secret(saved, cli):
    gain = flow.Gain.load(saved("guess,a,b,Total\nx,3,0,3\ny,1,2,3\nTotal,4,2,6\n"))
    assert gain.matrix.tolist() == [[3, 0], [1, 2]]
    counts = saved(",a,b\nu,30,10\nv,5,15\nGesamt,35,25\n")
    assert flow.Channel.load(counts, normalize=True).secrets == ("u", "v")
    for text in ("v,0.7\nu,0.3\nTotal,1\n", "u,v,Total\n30,70,100\n"):
        saved(text, "prior.csv")
        found = cli("flow leakage channel.csv --normalize --prior prior.csv --json")
        assert found.json["prior"] == [0.3, 0.7]


def test_the_margin_of_a_table_of_shares_is_not_taken_for_a_secret(saved):
    file = saved("x,a,b\nu,0.75,0.25\nv,0.25,0.75\nAll,0.6,0.4\n")
    with pytest.raises(lb.LeakboundError, match=r"'All', line 4.*average.*--labels"):
        flow.Channel.load(file)
    channel = flow.Channel.load(file, labels="both")
    channel.save(file)
    assert flow.Channel.load(file).secrets == ("u", "v", "All")


@pytest.mark.parametrize("transpose", [False, True])
def test_rising_labels_beside_counts_are_not_taken_for_counts(transpose, saved):
    file = saved("age,a,b\n18,30,10\n40,20,20\n65,5,15\n")
    with pytest.raises(lb.LeakboundError, match="could be labels or counts"):
        flow.Channel.load(file, normalize=True, transpose=transpose)
    channel = flow.Channel.load(file, normalize=True, transpose=transpose, labels="both")
    assert (channel.outputs if transpose else channel.secrets) == ("18", "40", "65")


@pytest.mark.parametrize("text", ['u,"1,200"\nv,400\n', "u;1.200\nv;400\n"])
def test_a_prior_s_thousands_are_not_taken_for_decimals(text, saved, cli):
    saved(",a,b\nu,1,0\nv,0,1\n")
    saved(text, "prior.csv")
    line = "flow leakage channel.csv --normalize --prior prior.csv"
    cli(line).assert_refused("thousands", "--decimal")
    decimal = "," if ";" in text else "."
    assert cli(f"{line} --decimal {decimal} --json").json["prior"] == [0.75, 0.25]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0.2x\n0.3\n0.5\n", "'0.2x' for row 1"),
        ("secret,p\nu,\nv,1\n", "'' for row 1"),
        ("p,secret\n0.3,u\n0.7,v\n", "after their labels"),
    ],
)
def test_a_bad_prior_file_is_refused_with_its_cause(text, words, saved, cli):
    saved("1,0\n0,1\n")
    saved(text, "prior.csv")
    cli("flow leakage channel.csv --normalize --prior prior.csv").assert_refused(words)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b,secret\n1,0,u\n0,1,v\n", "labels to the front"),
        ("secret,a,b,Remarks\nu,1,0,checked\nv,0,1,new\n", "column of notes"),
        ("secret,a,b\n,share,share\nu,1,0\nv,0,1\n", "row of units"),
        ("secret,a,b\n", "add a row of numbers"),
        ("1,0\n0," + "1" * 140_000, "line 2: has a cell longer than the limit of 131,072"),
    ],
    ids=lambda value: value[:30],
)
def test_a_refusal_names_the_cause(text, words, saved):
    with pytest.raises(lb.LeakboundError, match=words):
        flow.Channel.load(saved(text))


def test_a_file_takes_memory_in_proportion(saved):
    ragged = saved("1,0\n" * 5000 + "0," * 5000 + "1\n", "ragged.csv")
    small, large = saved("1,0\n0,1\n"), saved("", "large.csv")
    os.truncate(large, 500_000_001)
    tracemalloc.start()
    try:
        flow.Channel.load(small)
        for file, words in ((ragged, "entries"), (large, "limit of 500 MB")):
            with pytest.raises(lb.LeakboundError, match=words):
                flow.Channel.load(file)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs a name for a pipe")
def test_a_pipe_is_read_from_its_start():
    source, sink = os.pipe()
    os.write(sink, b"1,0\n" * 2048 + b"0,1\n" * 2)
    os.close(sink)
    try:
        assert flow.Channel.load(f"/dev/fd/{source}").matrix.sum(axis=0).tolist() == [2048, 2]
    finally:
        os.close(source)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("leakage channel.csv --report", "prior.html"),
        ("design channel.csv --limit 1 --report", "prior.html"),
        ("design channel.csv --limit 1 --output", "p" * 200 + ".csv"),
    ],
    ids=["leakage", "design", "a long name"],
)
def test_no_command_overwrites_its_prior(line, name, saved, cli):
    saved("1,0\n0,1\n")
    prior = saved("0.3\n0.7\n", name)
    cli(f"flow {line} {name} --prior {name}").assert_refused("one of the inputs")
    assert prior.read_text() == "0.3\n0.7\n"


def test_a_long_list_is_a_prior_and_no_file_name(saved, cli):
    saved("1,0\n" * 100)
    assert cli(f"flow leakage channel.csv --prior {','.join(['0.01'] * 100)}").code == 0


def test_distances_in_a_file_may_be_infinite(saved, cli):
    saved("0.75,0.25,0\n0.25,0.75,0\n0,0,1\n")
    saved(",a,b,c\na,0,2,inf\nb,2,0,Infinity\nc,\u221e,Inf,0\n", "metric.csv")
    found = cli("flow capacity channel.csv --metric metric.csv --json").json["capacity"]
    assert found["upper"] == pytest.approx(math.log(3) / 2)
    cli("flow capacity channel.csv --gain metric.csv").assert_refused("not a finite number")


def test_a_prior_saved_from_float32_needs_no_option(saved, cli):
    saved("1,0\n0,1\n1,0\n")
    np.savetxt("prior.csv", np.full(3, 1 / 3, dtype=np.float32))
    found = cli("flow leakage channel.csv --prior prior.csv --json").json
    assert found["prior"] == pytest.approx([1 / 3] * 3, abs=1e-15)


@pytest.mark.parametrize(
    ("flags", "header"), [("", None), ("--no-header", False), ("--header x,y", ["x", "y"])]
)
@pytest.mark.parametrize(
    ("function", "line"),
    [
        ("table_risk", "table t.csv --quasi-identifiers x"),
        ("estimate_channel", "estimate t.csv --secret x --observation y"),
    ],
)
def test_the_header_s_flags_reach_the_reader(function, line, flags, header, cli, monkeypatch):
    def refuse(data, **keys):
        raise lb.LeakboundError(f"header={keys.get('header')}")

    monkeypatch.setattr(flow, function, refuse)
    cli(f"flow {line} {flags}").assert_refused(f"header={header}")


def test_a_workbooks_numbers_do_not_depend_on_the_decimal_mark(tmp_path):
    book = openpyxl.Workbook()
    for row in ([1.234, 0.25], [0, "0,5"]):
        book.active.append(row)
    book.save(tmp_path / "gain.xlsx")
    gain = flow.Gain.load(tmp_path / "gain.xlsx", decimal=",")
    assert gain.matrix.tolist() == [[1.234, 0.25], [0, 0.5]]


@pytest.mark.parametrize("as_file", [False, True])
def test_codes_that_differ_only_in_their_zeros_are_classes_of_their_own(as_file, tmp_path):
    data = {"code": ["250", "250.0", "250.00", "250.1", "250.10", " 250.10 "], "n": [1] * 6}
    if as_file:
        lines = (f"{code},1\n" for code in data["code"])
        (data := tmp_path / "codes.csv").write_text("".join(["code,n\n", *lines]))
    (risk,) = flow.table_risk(data, quasi_identifiers=["code"]).risks
    assert (risk.classes, risk.reidentification.certain_rows) == (5, 4)
