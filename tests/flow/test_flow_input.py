"""Channels as people write them, the commands, and the risk of a table."""

import collections
import itertools
import math
from fractions import Fraction

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import leakbound as lb
from channels import SURVEY, random_rows
from leakbound import flow

CLEAN = [[0.5, 0.25, 0.25], [0.125, 0.875, 0]]
SECRETS, OUTPUTS = ("oui", "né"), ("a", "b", "c")


@pytest.mark.parametrize(
    ("text", "secrets", "outputs"),
    [
        ("0.5,0.25,0.25\n0.125,0.875,0", None, None),
        ("\ufeff1/2, 1/4, 1/4\r\n\r\n,,\r\n1/8, 7/8, 0\r\n\r\n", None, None),
        ("0,5;0,25;0,25\n0,125;0,875;0\n", None, None),
        ('"0,5","0,25","0,25"\n"0,125","0,875",0\n', None, None),
        ("50%\t25 %\t25%\n12,5%\t87.5%\t0%\n", None, None),
        ("# made by savetxt\n 5.0e-01  2.5e-01 2.5e-01\n1.25e-01 8.75e-01 0\n", None, None),
        ("a,b,c\n.5,.25,.25\n.125,.875,0\n", None, OUTPUTS),
        ("0,1,2\n.5,.25,.25\n.125,.875,0\n", None, ("0", "1", "2")),
        ("oui,.5,.25,.25\nné,.125,.875,0\n", SECRETS, None),
        ("visits,0,1,2+\noui,.5,.25,.25\nné,.125,.875,0\n", SECRETS, ("0", "1", "2+")),
        ("truth,-1,0,1\n# 1,.5,.25,.25\n# 2,.125,.875,0\n", ("# 1", "# 2"), ("-1", "0", "1")),
        ("7,.5,.25,.25\n9,.125,.875,0\n", ("7", "9"), None),
        (",0,1,2\n0,.5,.25,.25\n1,.125,.875,0\n", ("0", "1"), ("0", "1", "2")),
        ("age,a,b,c\n18,.5,.25,.25\n65,.125,.875,0\n", ("18", "65"), OUTPUTS),
        ("age,10,20,30\n18,.5,.25,.25\n65,.125,.875,0\n", ("18", "65"), ("10", "20", "30")),
        ("truth,10,20,30\noui,.5,.25,.25\nné,.125,.875,0\n", SECRETS, ("10", "20", "30")),
        ('"a" "b" "c"\n"oui" .5 .25 .25\n"né" .125 .875 0\n', SECRETS, OUTPUTS),
        (
            "sep=;\nOur survey, 2026;;;\n;;;\n;a;b;c;\noui;0,5;0,25;0,25;\nné;0,125;0,875;0;\n",
            SECRETS,
            OUTPUTS,
        ),
        (",,a,b,c,Total\n,oui,.5,.25,.25,1\n,né,.125,.875,0,1\n", SECRETS, OUTPUTS),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_channel(text, secrets, outputs, saved):
    expected = flow.Channel(CLEAN, secrets=secrets, outputs=outputs)
    assert flow.Channel.load(saved(text)) == expected
    for encoding in ("utf-16", "cp1252"):
        file = saved(text.lstrip("\ufeff"), encoding=encoding)
        assert flow.Channel.load(file, encoding=encoding) == expected


def test_rows_of_zeros_and_ones_are_not_taken_for_labels(saved):
    assert flow.Channel.load(saved("0,1\n1,0\n")).matrix.tolist() == [[0, 1], [1, 0]]
    for text in ("a,0,1\nb,1,0\n", "0,1\n0.8,0.2\n0.2,0.8\n"):
        with pytest.raises(ValueError, match="could be labels or a row"):
            flow.Channel.load(saved(text))
    assert flow.Channel.load(saved("a,0,1\nb,1,0\n"), labels="rows").secrets == ("a", "b")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0.5,0.5\nNaN,0.5\n", ["row 2 (line 2), column 1", "'NaN'"]),
        ("NaN,NaN\n0.5,0.5\n", ["row 1"]),
        ("0.7x,0.3\n0.5,0.5\n", ["row 1", "'0.7x'"]),
        ("0.7,0.3\n0.5x,0.5\n", ["row 2", "'0.5x'"]),
        (",a,b\nx,1.5,-0.5\ny,0.5,0.5\n", ["row 1 ('x', line 2), column 'b'", "negative"]),
        ("0.5,0.5\n\n0.5,0.3\n", ["row 2 (line 3) sums to 0.8"]),
        ("0.333,0.333,0.333\n1,0,0\n", ["row 1", "rounding", "--normalize"]),
        ("30,10\n5,15\n", ["row 1", "counts", "--normalize"]),
        ("0.9,0.4\n0.1,0.6\n", ["columns sum to 1", "--transpose"]),
        ("0.5,,0.5\n1,0,0\n", ["row 1", "is empty"]),
        (",0.5,0.5\n0.2,0.4,0.4\n", ["row 1 (line 1), column 1: is empty"]),
        ("sex,20,30,40\nf,2,1,1\nm,1,1,2\n", ["line 1: could be labels or a row"]),
        ("secret,0.9,0.1\npublic,0.2,0.8\n", ["line 1: could be labels or a row"]),
        ("0.5,0.5\n1\n", ["row 2", "1 entries where 2"]),
        ("a,,\nb,0.5,0.5\nc,0.1,0.9\n", ["line 1", "too few numbers"]),
        ("x,0.5,0.5\nx,0.1,0.9\n", ["'x' twice"]),
        ("1/0,1\n0,1\n", ["row 1"]),
        ('"a,1\n', ["quote"]),
        ("1.200;800\n500;500\n", ["1.200", "--decimal"]),
        ("\n\n", ["is empty"]),
        ("a,b\n", ["'b'"]),
    ],
)
def test_a_bad_file_is_refused_with_its_place(text, words, saved, cli):
    saved(text)
    cli("flow leakage channel.csv").assert_refused("channel.csv", *words)


def test_the_options_that_a_refusal_names_work(saved):
    counts = flow.Channel.load(
        saved("x,a,b,All\nu,30,10,40\nv,5,15,20\nAll,35,25,60\n"), normalize=True
    )
    assert counts.matrix.tolist() == SURVEY.matrix.tolist()
    turned = flow.Channel.load(saved(",u,v\na,0.9,0.4\nb,0.1,0.6\n"), transpose=True)
    assert (turned.secrets, turned.matrix.tolist()) == (("u", "v"), [[0.9, 0.1], [0.4, 0.6]])
    grouped = flow.Channel.load(saved("1.200;400\n500;1.500\n"), normalize=True, decimal=",")
    assert grouped == SURVEY


@pytest.mark.parametrize(
    ("matrix", "words"),
    [
        ([[0.5, 0.5], [math.nan, 1]], r"nan in row 2 \(index 1\), column 1"),
        ([[0.5, 0.5], [None, 1]], r"row 2 \(index 1\), column 1"),
        ([[0.5, 0.5], [2, -1]], r"-1 in row 2 \(index 1\)"),
        ([[0.5, 0.5], [1]], "1 entries in row 2"),
        ([[0.5, 0.5], [1j, 1]], "row 2"),
        ([0.5, 0.5], "must be a matrix"),
        ([], "must be a matrix"),
        ("channel.csv", "load"),
    ],
)
def test_a_bad_matrix_is_refused(matrix, words):
    with pytest.raises(lb.LeakboundError, match=words):
        flow.Channel(matrix)


@pytest.mark.parametrize(
    ("prior", "words"),
    [
        ([1 / 3] * 3, "3 entries where it needs 2"),
        ([0.5, 0.6], "sum to 1"),
        ([1.5, -0.5], r"prior\[0\]"),
    ],
)
def test_a_bad_prior_is_refused(prior, words):
    with pytest.raises(ValueError, match=words):
        flow.leakage(SURVEY, prior)


def test_frames_workbooks_and_fractions_are_channels(tmp_path):
    expected = flow.Channel(CLEAN, secrets=SECRETS, outputs=OUTPUTS)
    columns = {"secret": list(SECRETS), **dict(zip(OUTPUTS, np.transpose(CLEAN), strict=True))}
    for frame in (
        pd.DataFrame(CLEAN, SECRETS, OUTPUTS),
        pd.DataFrame(columns),
        pl.DataFrame(columns),
        pa.table(columns),
    ):
        assert flow.Channel(frame) == expected
    book = openpyxl.Workbook()
    for row in (["A title"], [], [None, *OUTPUTS], ["oui", *CLEAN[0]], ["né", *CLEAN[1]]):
        book.active.append(row)
    book.save(tmp_path / "channel.xlsx")
    assert flow.Channel.load(tmp_path / "channel.xlsx") == expected
    assert flow.Channel([[Fraction(3, 4), "1/4"], ["25%", 0.75]]) == SURVEY


def test_a_channel_is_its_own_copy_and_survives_a_file(tmp_path):
    rows = random_rows(np.random.default_rng(0), 3, 4)
    channel = flow.Channel(rows, secrets=["=1+1", 'a,"b"', "-3"], outputs=["1", "2", "NA", "x;=y"])
    rows[0] = 0
    channel.save(tmp_path / "channel.csv")
    assert "\n'=1+1," in (tmp_path / "channel.csv").read_text()
    assert flow.Channel.load(tmp_path / "channel.csv") == channel
    with pytest.raises(ValueError, match="read-only"):
        channel.matrix[0, 0] = 1


@pytest.mark.parametrize(
    "text",
    [
        "0.3\n0.7\n",
        "0,3\n0,7\n",
        "0.3,0.7",
        ",0\nv,0.7\nu,0.3\n",
        "v,70%\nu,30%\n",
        "secret;p\nv;0,7\nu;0,3\n",
        "v,u\n0.7,0.3\n",
        "prior\n3/10\n7/10\n",
    ],
)
def test_a_prior_may_be_a_file(text, saved, cli):
    saved(",a,b\nu,0.75,0.25\nv,0.25,0.75\n")
    saved(text, "prior.csv")
    assert cli("flow leakage channel.csv --prior prior.csv --json").json["prior"] == [0.3, 0.7]


def test_a_prior_or_gain_in_doubt_needs_its_option(saved, cli):
    saved("0,1\n0.8,0.2\n0.2,0.8\n")
    saved("1,70\n0,30\n", "prior.csv")
    saved("0,1\n1,0\n0,1\n", "gain.csv")
    line = "flow leakage channel.csv --labels columns --normalize"
    cli(f"{line} --prior prior.csv").assert_refused("--decimal")
    assert cli(f"{line} --prior prior.csv --decimal . --json").json["prior"] == [0.3, 0.7]
    assert cli(f"{line} --gain gain.csv --json").json["leakage"] == pytest.approx(math.log(1.6))
    with pytest.raises(ValueError, match="could be labels"):
        flow.Gain.load("gain.csv")


def test_a_label_like_all_is_no_margin_where_it_may_be_meant(saved):
    assert len(flow.Gain.load(saved("guess,a,b\na,1,0\nb,0,1\nall,1,1\n")).matrix) == 3
    channel = flow.Channel.load(saved("secret,none,some,all\na,.25,.25,.5\nb,.1,.4,.5\n"))
    assert channel.outputs == ("none", "some", "all")


def test_series_and_positions_are_labels_too():
    rows = {"x": pd.Series({"a": 0.75, "b": 0.25}), "y": pd.Series({"b": 0.75, "a": 0.25})}
    assert flow.Channel(rows).matrix.tolist() == SURVEY.matrix.tolist()
    skewed = flow.Channel([[0.9, 0.1], [0.5, 0.5]])
    assert flow.leakage(skewed, {1: 0.4, 0: 0.6}) == flow.leakage(skewed, [0.6, 0.4])


def test_the_commands_answer_in_nats_or_bits(saved, cli):
    saved(",a,b\nu,1,0\nv,0,1\n")
    saved("3/4,1/4\n1/4,3/4\n", "survey.csv")
    saved("0,1\n1,0\n", "errors.csv")
    found = cli("flow leakage channel.csv --bits --json").json
    assert (found["leakage"], found["log_unit"]) == (1, "bits")
    assert found["strategy"] == [{"output": "a", "guess": "u"}, {"output": "b", "guess": "v"}]
    assert (
        cli("flow leakage survey.csv --loss errors.csv --additive --bits --json").json["leakage"]
        == 0.25
    )
    bounds = cli("flow capacity survey.csv --measure shannon --bits --json").json["capacity"]
    assert bounds["lower"] <= 0.75 * math.log2(3) - 1 <= bounds["upper"] <= bounds["lower"] + 1e-9
    assert (
        cli("flow capacity channel.csv --measure local_dp --order inf --json").json["capacity"][
            "upper"
        ]
        == "inf"
    )
    assert cli("flow refines survey.csv channel.csv --json").json["verdict"] == "yes"
    assert cli("flow refines channel.csv survey.csv --sense privacy --json").json["gap"] == "inf"
    assert cli("flow design errors.csv --limit 1 --bits --output best.csv").code == 0
    assert flow.Channel.load("best.csv").matrix[0] == pytest.approx([2 / 3, 1 / 3])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--measure arimoto", "--order is needed"),
        ("--order 2", "--order does not go with --measure bayes"),
        ("--measure shanon", "did you mean 'shannon'"),
        ("--measure sibson --order -1", "--order"),
        ("--prior 0.2,0.3,0.5", "3 entries where it needs 2"),
        ("--prior 0.333,0.666", "--normalize"),
        ("--prior 0.5,nan", "row 2"),
        ("--prior absent.csv", "cannot be read"),
        ("--report channel.csv", "--report"),
    ],
)
def test_a_bad_flag_is_refused(flags, words, saved, cli):
    saved("3/4,1/4\n1/4,3/4\n")
    cli(f"flow leakage channel.csv {flags}").assert_refused(words)


def test_the_report_keeps_labels_as_text_and_ranks_the_outputs():
    channel = flow.Channel(
        [[0.6, 0.39, 0.01], [0.4, 0.6, 0]], secrets=["<b>x", "y"], outputs=["p", "q", "<rare>"]
    )
    report = lb.report(channel, prior=[0.25, 0.75], bits=True)
    assert "<b>x" not in report.html
    ranked = report.html.partition("Leakage of each output")[2]
    assert (
        ranked.index("&lt;rare&gt;")
        < ranked.index(">2<")
        < ranked.index(">p<")
        < ranked.index(">q<")
    )


@pytest.fixture
def people():
    random = np.random.default_rng(0)
    sizes = {"zip": 12, "age": 9, "sex": 2, "ill": 3}
    frame = pd.DataFrame({name: random.integers(size, size=300) for name, size in sizes.items()})
    return frame.mask(random.random(frame.shape) < 0.05)


@pytest.mark.parametrize("kind", ["frame", "csv", "parquet"])
def test_a_table_s_risk_is_the_leakage_of_its_channel(people, kind, tmp_path):
    source = people if kind == "frame" else tmp_path / f"people.{kind}"
    if kind != "frame":
        getattr(people, f"to_{kind}")(source, index=False)
    found = flow.table_risk(
        source, quasi_identifiers=["zip", "age", "sex"], sensitive="ill", subsets=3
    )
    assert len(found.risks) == 7
    assert all(
        a.inference.posterior >= b.inference.posterior for a, b in itertools.pairwise(found.risks)
    )
    filled = people.fillna(-1)
    for risk in found.risks:
        keys = [str(key) for key in filled[list(risk.quasi_identifiers)].to_numpy()]
        sizes = list(collections.Counter(keys).values())
        assert (risk.classes, risk.smallest_class) == (len(sizes), min(sizes))
        assert risk.reidentification.certain_rows == sizes.count(1)
        by_row = flow.vulnerability(flow.Channel(pd.get_dummies(keys)))
        assert risk.reidentification.posterior == pytest.approx(by_row.posterior)
        counts = pd.crosstab(filled["ill"], np.array(keys))
        by_value = flow.vulnerability(
            flow.Channel(counts, normalize=True), counts.sum(axis=1) / 300
        )
        assert (risk.inference.prior, risk.inference.posterior) == pytest.approx(
            (by_value.prior, by_value.posterior)
        )


def test_spaces_make_no_class_and_each_way_to_write_an_absence_is_one(saved, cli):
    saved("zip,x\n1,a\n1.0,a\n 1 ,a\n,a\nNA,a\nrefused,a\n\n01,a\n", "people.csv")
    line = "flow table people.csv --quasi-identifiers zip --missing refused --missing NA"
    (risk,) = cli(f"{line} --json").json["risks"]
    assert (risk["classes"], risk["reidentification"]["certain_rows"]) == (4, 2)
    assert "do not publish" in cli(line).out
    cli("flow table people.csv --quasi-identifiers zipp").assert_refused("did you mean column 1")
    saved("zip,x\n", "people.csv")
    cli(line).assert_refused("no rows")


def test_an_estimated_channel_goes_nowhere_that_needs_a_bound():
    samples = {"x": ["no"] * 4 + ["yes"] * 8, "y": [10, 10, 10, 9] + [10, 9, 9, 9] * 2}
    estimate = flow.estimate_channel(samples, secret="x", observation="y")
    assert (estimate.secrets, estimate.outputs) == (("no", "yes"), ("9", "10"))
    assert estimate.matrix.tolist() == [[0.25, 0.75], [0.75, 0.25]]
    assert flow.leakage(estimate) == lb.Estimate(pytest.approx(math.log(9 / 8)))
    assert "do not publish" in str(estimate)
    for use in (flow.capacity, lb.account, lb.compose, lambda one: one.mechanism(), SURVEY.cascade):
        with pytest.raises(ValueError, match="estimate"):
            use(estimate)
