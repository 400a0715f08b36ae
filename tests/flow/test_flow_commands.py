"""Means, each output's leakage and the axioms on the command line, and a channel's report."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

import leakbound as lb
from channels import SURVEY, random_rows
from leakbound import flow
from leakbound._report.channel import ChannelReport

CHANNEL = flow.Channel([[0.5, 0.5, 0], [0.25, 0.25, 0.5]], outputs=["p", "q", "<i>r"])
PAYOFF = [[2, 0.5], [1, 3]]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The plots take most of a page's time, and test_flow_input.py draws them.
    monkeypatch.setattr(ChannelReport, "_figures", lambda *_: {"matrix": "", "orders": ""})
    monkeypatch.setattr("leakbound._report.channel.data_url", str)
    Path("c.csv").write_text("secret,p,q,<i>r\na,0.5,0.5,0\nb,0.25,0.25,0.5\n", "utf-8")
    Path("g.csv").write_text("2,0.5\n1,3\n", "utf-8")


def table(html, heading):
    body = html.partition(heading)[2].partition("<tbody>")[2].partition("</tbody>")[0]
    rows = [re.findall("<td.*?>(.*?)(?:<div|</td>)", row) for row in body.split("<tr>")[1:]]
    return [[re.sub("</?bdi>", "", cell) for cell in row] for row in rows]


@pytest.mark.parametrize(
    ("flags", "measure"),
    [
        ("--measure soft_guess --mean power:1/2", flow.Arimoto(order=2)),
        (
            "--measure soft_guess --mean power:0.75 --outer-mean power:1.5",
            flow.AlphaBeta(alpha=4, beta=2),
        ),
        ("--measure information_gain --mean exponential:-1", flow.Sibson(order=0.5)),
        ("--measure information_gain --mean 'ExponentialMean(rate=0.5)'", flow.Sibson(order=2)),
        ("--gain g.csv --mean power:-inf", flow.Gain(PAYOFF, mean=flow.PowerMean(-math.inf))),
        (
            "--loss g.csv --outer-mean exponential:2",
            flow.Loss(PAYOFF, outer_mean=flow.ExponentialMean(2)),
        ),
        ("--measure any_gain --mean power:2", flow.AnyGain(mean=flow.PowerMean(2))),
    ],
)
def test_the_flags_for_means(flags, measure, cli):
    found = cli(f"flow leakage c.csv --prior 0.7,0.3 --bits --json {flags}").json
    each = flow.pointwise_leakage(CHANNEL, [0.7, 0.3], measure)
    assert found["leakage"] * math.log(2) == pytest.approx(
        flow.leakage(CHANNEL, [0.7, 0.3], measure)
    )
    assert found["pointwise_leakage"] == [
        {"output": output, "probability": pytest.approx(p), "leakage": pytest.approx(bits)}
        for output, p in zip(each, (0.425, 0.425, 0.15), strict=True)
        for bits in [each[output] / math.log(2)]
    ]


@pytest.mark.parametrize("mean", ["0.5", "power", "power:", "power:nan", "power:1/0", "log:1"])
def test_a_mean_that_is_misspelt(mean, cli):
    outcome = cli(f"flow leakage c.csv --gain g.csv --outer-mean {mean}")
    outcome.assert_refused("--outer-mean", "power:0.5")


def test_a_mean_needs_a_measure_that_takes_one(cli):
    cli("flow capacity c.csv --mean power:2").assert_refused("--mean", "soft_guess")
    cli("flow capacity c.csv --measure soft_guess").assert_refused("--mean is needed")
    cli("flow axioms --measure any_gain").assert_refused("no vulnerability")


def test_infinities_are_valid_json(cli):
    flags = "c.csv --measure any_gain --mean PowerMean(-1) --json"
    found = cli(f"flow leakage {flags}").json
    assert found["measure"] == {"kind": "any_gain", "mean": "power:-1"}
    leaks = [one["leakage"] for one in found["pointwise_leakage"]]
    assert leaks == [pytest.approx(math.log(1.5))] * 2 + ["inf"]
    assert cli(f"flow capacity {flags} --worst-case").json["capacity"]["lower"] == "inf"


def test_an_output_with_no_ratio_does_not_stop_the_answer(cli):
    Path("g.csv").write_text("3,-1\n2,-2\n", "utf-8")
    found = cli("flow leakage c.csv --gain g.csv --json --report r.html").json
    assert [one["leakage"] for one in found["pointwise_leakage"]][1:] == [
        pytest.approx(math.log(5 / 3)),
        None,
    ]
    assert table(Path("r.html").read_text("utf-8"), "each output")[2][1] == "undefined"
    assert 'no ratio on seeing "<i>r"' in cli("flow leakage c.csv --gain g.csv").out


def test_each_output_s_privacy_loss():
    channel = flow.Channel([[0.5, 0.5, 0], [0.2, 0.8, 0], [0.1, 0.9, 0], [0, 0, 1]])
    metric = np.abs(np.subtract.outer(range(4), range(4)))
    for measure, ratios in [(flow.LocalDP(), (5, 1.8)), (flow.LocalDP(metric=metric), (2.5, 1.6))]:
        found = flow.pointwise_leakage(channel, [0.2, 0.3, 0.5, 0], measure)
        assert found == pytest.approx(dict(enumerate(np.log(ratios))))
    assert flow.pointwise_leakage(CHANNEL, None, flow.LocalDP())["<i>r"] == math.inf


def test_the_text_lists_the_outputs_that_leak_most(cli):
    channel = flow.Channel(random_rows(np.random.default_rng(0), 3, 60))
    channel.save("wide.csv")
    each = flow.pointwise_leakage(channel)
    text = cli("flow leakage wide.csv").out.partition("Each output")[2]
    assert [float(line.split()[0]) for line in text.splitlines()[:20]] == pytest.approx(
        sorted(each.values())[:-21:-1], rel=1e-5
    )
    assert "and 40 that leak no more" in text
    assert "The other 10 leak no more" in lb.report(channel).html


def test_the_axioms_come_with_counterexamples(cli):
    flags = "flow axioms --gain g.csv --trials 30"
    assert not any(cli(f"{flags} --mean power:0.5 --json").json["counterexamples"].values())
    found = cli(f"{flags} --outer-mean power:-3 --json").json["counterexamples"]["monotonicity"]
    measure = flow.Gain(PAYOFF, outer_mean=flow.PowerMean(-3))
    assert flow.leakage(flow.Channel(found["channels"][0]), found["priors"][0], measure) < 0
    assert "breaks monotonicity" in cli(f"{flags} --outer-mean power:-3").out


def test_the_report_is_for_the_chosen_measure():
    html = lb.report(CHANNEL, measure=flow.Sibson(order=3), bits=True).html
    assert "<i>r" not in html
    assert table(html, "Leakage, in bits")[0][0] == "Sibson(order=3)"
    assert [row[:3] for row in table(html, "each output")] == [
        ["&lt;i&gt;r", "1", "25%"],
        ["p", f"{math.log2(4 / 3) / 2:.4g}", "37.5%"],
        ["q", f"{math.log2(4 / 3) / 2:.4g}", "37.5%"],
    ]


def test_a_difference_is_in_no_bits(cli):
    cli("flow leakage c.csv --additive --bits --report r.html")
    for html in (Path("r.html").read_text("utf-8"), lb.report(CHANNEL, additive=True).html):
        assert table(html, "<h2>Leakage, in")[0][1] == "0.25"
        assert table(html, "as a difference")[0][1] == "0.5"


def test_a_measure_that_does_not_fit_is_refused_at_once():
    for subject, measure in [
        (lb.Gaussian(sigma=1), flow.Bayes()),
        (SURVEY, "bayes"),
        (SURVEY, flow.Gain(-np.eye(2))),
    ]:
        with pytest.raises(lb.LeakboundError, match="measure"):
            lb.report(subject, measure=measure)


def test_wide_bounds_are_warned_of_in_the_unit_that_was_asked_for(cli):
    ran = cli("flow capacity c.csv --measure shannon --bits --tolerance 1e-30")
    upper = flow.capacity(CHANNEL, flow.Shannon()).upper / math.log(2)
    assert f"[{upper:.3f}"[:-1] in ran.err
    assert "wider than 1e-30" in ran.err


def test_a_gain_names_its_means():
    assert "mean=PowerMean(power=0.5)" in repr(flow.Gain(PAYOFF, mean=flow.PowerMean(0.5)))
