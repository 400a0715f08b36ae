import os
import re
import subprocess
import sys

import pytest

import leakbound as lb

MNIST = "--dataset-size 60000 --batch-size 256 --epochs 60 --delta 1e-5"
FLAGS = {"noise-multiplier": 1, "sample-rate": 0.01, "steps": 100, "delta": 1e-5}


def line(**changes):
    flags = FLAGS | {name.replace("_", "-"): value for name, value in changes.items()}
    return "dpsgd " + " ".join(f"--{k} {v}" for k, v in flags.items() if v is not None)


def test_json_gives_bounds_and_the_run(cli):
    result = cli(f"dpsgd --noise-multiplier 1.1 {MNIST} --json").json
    assert result["epsilon"]["lower"] <= 2.3816897 <= result["epsilon"]["upper"]
    assert (result["format"], result["delta"], result["noise_multiplier"]) == (1, 1e-5, 1.1)
    assert (result["steps"], result["sample_rate"]) == (14063, 256 / 60000)


def test_text_says_what_to_publish_and_what_is_assumed(cli):
    command = f"dpsgd --noise-multiplier 1.1 {MNIST}"
    text, bounds = cli(command).out, cli(f"{command} --json").json["epsilon"]
    published = float(re.search(r"Publish +epsilon = (\S+)", text)[1])
    lower, upper = map(
        float, re.search(r"Epsilon +lower bound (\S+), upper bound (\S+)", text).groups()
    )
    assert lower <= bounds["lower"] < bounds["upper"] <= upper == published
    assert "adding or removing one row" in text
    assert "Poisson" in text


def test_the_printed_noise_meets_the_target(cli):
    noise = re.search(r"noise multiplier (\S+) to meet", cli(f"dpsgd --epsilon 3 {MNIST}").out)[1]
    assert 0.9684274 <= float(noise) <= 0.9684274 * 1.001
    assert cli(f"dpsgd --noise-multiplier {noise} {MNIST} --json").json["epsilon"]["upper"] <= 3


@pytest.mark.parametrize(
    ("changes", "steps"),
    [
        ({"steps": "1e6"}, 10**6),
        ({"steps": "10_000"}, 10**4),
        ({"steps": None, "epochs": 0.07}, 7),
        ({"steps": None, "epochs": 3, "sample_rate": "1/49"}, 147),
    ],
)
def test_numbers_mean_what_was_typed(cli, changes, steps):
    assert cli(line(**changes) + " --json").json["steps"] == steps


def test_infinity_is_strict_json(cli):
    assert cli(line(delta=0) + " --json").json["epsilon"] == {"lower": "inf", "upper": "inf"}


def test_a_run_that_leaks_nothing_needs_no_noise(cli):
    command = line(steps=0, noise_multiplier=None, epsilon=1)
    assert cli(command + " --json").json["noise_multiplier"] == 0


def test_a_wide_answer_warns_on_standard_error(cli):
    outcome = cli(line(noise_multiplier=1e-100) + " --json")
    assert outcome.json["epsilon"]["upper"] > 0
    assert outcome.err.startswith("warning: epsilon lies in")


@pytest.mark.parametrize("name", ["noise_multiplier", "sample_rate", "steps", "delta", "tolerance"])
@pytest.mark.parametrize("value", ["nan", "inf", "-1", "many", "1e999999999", "1/0"])
def test_a_bad_number_names_its_flag(cli, name, value):
    cli(line(**{name: value})).assert_refused(f"--{name.replace('_', '-')}")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"sample_rate": 1.5}, ["--sample-rate", "from 0 to 1", "1.5"]),
        ({"delta": 1}, ["--delta", "below 1"]),
        ({"delta": None}, ["give --delta"]),
        ({"steps": 2.5}, ["--steps", "whole number", "2.5"]),
        ({"steps": None}, ["--steps or --epochs"]),
        ({"epochs": 3}, ["--steps and --epochs conflict"]),
        ({"epsilon": 3}, ["--noise-multiplier and --epsilon conflict"]),
        ({"batch_size": 3, "dataset_size": 10}, ["--sample-rate and --batch-size conflict"]),
        ({"sample_rate": None, "batch_size": 3}, ["--dataset-size"]),
        ({"sample_rate": None, "batch_size": 11, "dataset_size": 10}, ["--batch-size", "at most"]),
        ({"sample_rate": 0, "steps": None, "epochs": 1}, ["steps instead"]),
        ({"noise_multiplier": None, "epsilon": -1}, ["--epsilon"]),
        ({"noise_multiplier": None, "epsilon": 1, "delta": 0}, ["no noise", "delta above 0"]),
        ({"steps": None, "epsilon": 0.01}, ["even one step", "raise --noise-multiplier"]),
        ({"steps": None, "epsilon": 1, "sample_rate": 0}, ["--sample-rate", "never spends"]),
        ({"title": "Ranker"}, ["--title", "give --report"]),
        ({"report": "run.pdf"}, ["--report", ".html"]),
        ({"step": 3}, ["--step", "--steps"]),
    ],
)
def test_bad_flags_get_one_line_with_the_way_out(cli, changes, words):
    cli(line(**changes)).assert_refused(*words)


@pytest.mark.slow
def test_the_process_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "leakbound", *line().split()]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Publish" in finished.stdout
    imported = {row.split("|")[-1].strip() for row in finished.stderr.splitlines()}
    assert "scipy.special" in imported or "scipy.special._ufuncs" in imported
    assert not imported & {"scipy.optimize", "scipy.stats", "rich", "pydantic", "matplotlib"}


def test_other_samplers_neighbors_and_groups(cli):
    for changes, epsilon in (
        ({"sampling": "fixed", "neighbors": "replace"}, 14.82),
        ({"group_size": 4, "unit": "person"}, 8.90),
    ):
        result = cli(line(steps=1000, **changes) + " --json").json
        assert round(result["epsilon"]["upper"], 2) == epsilon
    assert result["neighbors"] == {"relation": "add_remove", "unit": "person"}
    cli(line(sampling="shufle")).assert_refused("--sampling", "did you mean 'shuffle'")
    cli(line(sampling="fixed", group_size=2)).assert_refused("--dataset-size")


def test_mu_and_attack_rates(cli):
    result = cli(line(steps=1000) + " --json").json
    assert (round(result["mu"]["upper"], 3), result["slack"]) == (0.516, 1e-10)
    assert [attack["fpr"] for attack in result["attacks"]] == [0.001, 0.01, 0.1]
    found = result["attacks"][1]["tpr"]["upper"]
    shown = re.search(r"TPR at most (\S+)% at FPR 1%", cli(line(steps=1000)).out)[1]
    assert found <= float(shown) / 100 <= found * 1.01


@pytest.mark.parametrize("moment", ["numpy", "leakbound._cli.dpsgd"])
def test_an_interrupt_while_starting_ends_quietly(moment):
    code = f"""
import os, runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(
    lambda event, given: event == "exec"
    and {moment.replace(".", "/")!r} in given[0].co_filename.replace(os.sep, "/")
    and signal.raise_signal(signal.SIGINT)
)
runpy.run_module("leakbound", run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", code, "dpsgd"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.strip()) == (130, "", "")


@pytest.mark.slow
@pytest.mark.parametrize("words", ["--mu 1 --delta 1e-5", "--help"])
def test_output_that_cannot_be_written_has_its_own_exit_code(words):
    def run(output):
        command = [sys.executable, "-m", "leakbound", "convert", *words.split()]
        done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
        os.close(output)
        return done.returncode, done.stderr

    reader, writer = os.pipe()
    os.close(reader)
    assert run(writer) == (141, "")
    assert run(os.open(__file__, os.O_RDONLY)) == (2, "error: the output: Bad file descriptor\n")


@pytest.mark.slow
@pytest.mark.parametrize(("mu", "stream", "code"), [("1", 1, 0), ("-1", 2, 2)])
def test_a_stream_that_starts_closed_changes_neither_the_exit_nor_the_other(mu, stream, code):
    command = [sys.executable, "-m", "leakbound", "convert", "--mu", mu, "--delta", "1e-5"]
    done = subprocess.run(["sh", "-c", f'"$@" {stream}>&-', "sh", *command], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (code, b"", b"")


def test_a_name_too_long_for_the_system_is_bad_input(cli):
    cli(f"ledger show {'x' * 300}.db").assert_refused("xxx")


def test_a_delta_that_covers_whole_rows_is_warned_of(cli):
    assert "whole rows" in cli(f"dpsgd --noise-multiplier 1 {MNIST} --delta 1e-3").err
    assert cli(f"dpsgd --noise-multiplier 1 {MNIST}").err == ""


@pytest.mark.parametrize("sampling", ["poisson", "allocation", "fixed_allocation", "shuffle"])
def test_the_longest_run_meets_the_target_and_a_longer_one_does_not(cli, sampling):
    given = {"noise_multiplier": 6, "dataset_size": 1000, "batch_size": 96, "sampling": sampling}
    flags = line(**given, sample_rate=None, steps=None, epsilon=2)
    found = cli(f"{flags} --json").json

    def epsilon(**length):
        return lb.account(lb.dpsgd(**given, **length)).epsilon(1e-5).upper

    key = "epochs" if sampling == "shuffle" else "steps"
    assert found["epsilon"]["upper"] == epsilon(**{key: found[key]}) <= 2
    assert epsilon(epochs=found["epochs"]) <= 2 < epsilon(**{key: found[key] + 1})


def test_a_solved_length_is_the_first_line(cli):
    text = cli(line(steps=None, epsilon=1)).out
    assert re.match(r"Use +at most 2\d\d steps \(2\.\d+ epochs\) to meet epsilon = 1\n", text)


@pytest.mark.slow
def test_epochs_that_leak_more_than_they_need_are_pointed_to_allocation(cli):
    fresh = cli(line(sampling="allocation", steps=250)).out
    assert "250 steps, in 3 epochs of 100" in fresh
    assert "Better" not in fresh
    published = float(re.search(r"epsilon = (\S+)", fresh)[1])
    for sampling in ("shuffle", "fixed_allocation"):
        text = cli(line(sampling=sampling, steps=250)).out
        better = re.search(r"--sampling allocation has epsilon = (\S+)", text)[1]
        assert float(better) == pytest.approx(published, rel=0.01)


@pytest.mark.slow
def test_a_report_has_the_printed_epsilon(cli, tmp_path):
    page = tmp_path / "run.html"
    published = re.search(r"epsilon = \S+", cli(line(report=page, title="Ranker")).out)[0]
    assert "<h1>Ranker</h1>" in page.read_text("utf-8")
    assert f"{published}<" in page.read_text("utf-8")
