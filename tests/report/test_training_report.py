"""A training run in a report: epsilon against steps, a title, and a schedule in a few lines."""

import pytest

import leakbound as lb
from leakbound._accounting.runs import count_steps, epsilons_by_step, first_steps
from leakbound._core.schedules import few_lines
from leakbound._mechanisms.entries import describe, write_entry
from leakbound._plan.plan import shown_parts

DELTA = 1e-5


def run(noise=1.0, **options):
    return lb.dpsgd(**{"noise_multiplier": noise, "sample_rate": 0.01, "steps": 1, **options})


def epsilon(*parts):
    return lb.account(lb.compose(*parts)).epsilon(DELTA)


SCHEDULE = [run(2 - step / 1999) for step in range(2000)]


def test_each_dot_bounds_the_run_that_stops_there():
    whole = lb.compose(run(2, steps=300), run(0.8, steps=50).repeated(2))
    found = epsilons_by_step(whole, DELTA, epsilon(whole).upper)
    assert (len(found), max(found), found[0]) == (21, 400, 0)
    for steps, upper in list(found.items())[1::3]:
        real = epsilon(run(2, steps=min(steps, 300)), run(0.8, steps=max(steps - 300, 0)))
        assert real.lower <= upper <= 1.006 * real.upper


@pytest.mark.parametrize("sampling", ["poisson", "allocation", "fixed_allocation", "shuffle"])
@pytest.mark.parametrize("epochs", [3, 2.51])
def test_a_run_in_epochs_is_cut_at_every_step(sampling, epochs):
    whole = lb.dpsgd(
        noise_multiplier=1, dataset_size=100, batch_size=7, epochs=epochs, sampling=sampling
    ).as_zero_out()
    counts = range(1, count_steps(whole) + 1)
    assert [count_steps(first_steps(whole, count)) for count in counts] == list(counts)


@pytest.mark.slow
def test_the_page_of_shuffled_epochs_has_its_title_its_plot_and_the_way_out():
    shuffled = run(9, steps=300, sampling="shuffle")
    html = lb.report(shuffled, delta=DELTA, title="Ranker <b>").html
    assert "<h1>Ranker &lt;b&gt;</h1>" in html
    assert "Epsilon as the run goes on" in html
    assert "lb.AllocationSampler" in html
    with pytest.raises(ValueError, match="title must be text"):
        lb.report(shuffled, delta=DELTA, title=3)


@pytest.mark.slow
def test_a_run_with_no_finite_epsilon_has_a_plot():
    whole = lb.compose(run(steps=2), run(0, steps=2))
    assert "Epsilon as the run goes on" in lb.report(whole, delta=DELTA).html


@pytest.mark.slow
def test_a_schedule_is_one_row():
    html = lb.report(lb.compose(*SCHEDULE[::50], SCHEDULE[-1]), delta=DELTA).html
    assert html.count("dpsgd (") == 1
    assert "41 x dpsgd (noise_multiplier 2 to 1, sample_rate 0.01, steps 1)" in html


def test_a_schedule_is_a_line_in_reprs_and_descriptions():
    whole = lb.compose(*SCHEDULE, lb.Laplace(scale=4))
    plan = lb.Plan(parts={f"step {number}": part for number, part in enumerate(whole.parts)})
    for text in (repr(whole), repr(lb.account(whole)), repr(plan), describe(write_entry(whole))):
        assert len(text) < 500
        assert "2 to 1, " in text
        assert "laplace" in text.lower()


def test_only_numbered_parts_of_one_form_are_a_schedule():
    parts = {f"{kind} {n}": run(1 + n % 3) for n in range(12) for kind in ("train", "count")}
    parts |= {name: run() for name in "abcdefghijkl"}
    train, count, *others = shown_parts(lb.Plan(parts=parts))
    assert (train.name, count.name, len(others)) == (
        "train 0 to train 11",
        "count 0 to count 11",
        12,
    )
    assert train.description.startswith("12 x dpsgd (noise_multiplier between 1 and 3, ")
    assert train.mechanism == lb.compose(*(run(1 + n % 3) for n in range(12)))
    assert few_lines(list("abcdefghijkl"))[-2:] == ["h", "and 4 more"]


def test_the_command_shows_a_schedule_as_one_line(cli, tmp_path):
    parts = {f"step {number}": part for number, part in enumerate(SCHEDULE[:30])}
    lb.Plan(parts=parts, delta=DELTA).save(tmp_path / "plan.toml")
    text = " ".join(cli(f"account {tmp_path / 'plan.toml'}").out.split())
    assert "30: step 0 to step 29 Schedule 30 x dpsgd (noise_multiplier 2 to 1.98549," in text


def test_a_report_prints_as_a_privacy_statement():
    person = lb.Neighbors.add_remove(unit="person")
    text = str(lb.report(run(steps=1000, neighbors=person), delta=DELTA))
    stated = float(text.split("epsilon = ")[1].split()[0])
    assert epsilon(run(steps=1000)).upper <= stated < 1.83
    for words in ("delta = 1e-05", "removing one person", "steps 1000", "Poisson", "1e-10"):
        assert words in text
    assert str(lb.report(run(0), delta=DELTA)).startswith("No finite epsilon")


def test_a_ledgers_statement_has_its_budget_and_not_what_was_spent(tmp_path):
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=lb.ApproxDP(epsilon=3, delta=DELTA))
    ledger.charge(run(steps=1000), name="ranker\x1b", delta=1e-6)
    text = str(lb.report(ledger))
    assert text.splitlines()[0].endswith("epsilon = 3, delta = 1e-05.")
    assert "ranker" in text
    assert "Poisson" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("name", ["card.md", "report.PDF", "curve.png"])
def test_a_page_is_not_saved_under_the_name_of_another_format(tmp_path, name):
    with pytest.raises(ValueError, match=r"ends in \.html, or use str"):
        lb.report(run(), delta=DELTA).save(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("command", ["account plan.toml", "ledger show b.db"])
def test_a_commands_report_takes_a_title(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    lb.Plan(parts={"count": lb.Gaussian(sigma=2)}, delta=DELTA).save("plan.toml")
    lb.Ledger.create("b.db", budget=lb.PureDP(epsilon=1))
    assert "give --report too" in cli(f"{command} --title Ranker").err
    assert cli(f"{command} --title Ranker --report page.html").code == 0
    html = (tmp_path / "page.html").read_text("utf-8")
    assert "<h1>Ranker</h1>" in html
    assert "what each part contributes" not in html
