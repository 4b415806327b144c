"""A researcher's sweep: their own parameters and metrics, no evaluator, and no run made twice."""

import json
import threading
from pathlib import Path
from unittest import mock

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import iidlp
from iidlp.cli import commands, configuration, sweeps
from iidlp.simulation.world import Simulated
from iidlp.sweep.plan import Plan
from iidlp.sweep.run import batch
from iidlp.sweep.sharing import Sharing
from tests.design.test_own_parts import OneNewtonStep
from tests.helpers import measurement

HERE = "tests.sweep.test_research"
COMMON = "model=@stated settings=@bench seeds=2 periods=3"


def stated(width=1.0):
    return iidlp.Model(measurement, prior={"level": distrax.Normal(0.0, width)})


def bench(key, periods, shift=0.0):
    """One person without a context, a test set or candidates."""

    def prior(key, contexts):
        return {"level": jnp.full(len(contexts), shift + jax.random.normal(key))}

    truth_key, key = jax.random.split(key)
    contexts, people = jnp.zeros((periods, 1, 0)), jnp.zeros((periods, 1), int)
    respondents = Simulated(
        measurement, {"level": prior(truth_key, contexts)["level"][:, None]}, key
    )
    space = iidlp.Space(0.0, 9.0)
    return iidlp.World(contexts, None, respondents, space=space, prior=prior, people=people)


def task(width=2.0):
    return iidlp.Task(stated(width), iidlp.Space(0.0, 9.0), periods=2)


class Dose(iidlp.Policy):
    size: float = 1  # The annotation gives the type.

    def decide(self, key, period, state):
        return iidlp.Decision(jnp.full(period.shape, self.size, float))


LEARNING, SMALL = iidlp.Method(OneNewtonStep(), policy=Dose()), Dose(0.5)


def closure(recipe, size=1.0, *, times=1, negative=False):
    dose = size * times * (-1 if negative else 1)
    return iidlp.Method(policy=lambda key, period: jnp.full(period.shape, dose))


def from_file(path="absent"):
    return Dose(float(Path(path).read_text()))


def baseline():
    return iidlp.Method(policy=lambda key, period: jnp.ones(period.shape))


def from_the_prior():
    def policy(key, period):
        return iidlp.draw_hidden(key, period.model, iidlp.prior_of(period.model), count=1)["level"]

    return iidlp.Method(policy=policy)


def whole(size=1):
    return Dose(size)


def spent(key, checkpoint, price=1.0):
    return price * checkpoint.history.design.sum(where=checkpoint.history.mask)


def belief(key, checkpoint):
    draws = checkpoint.draw(key, 4000)["level"]
    return {"Variance": draws.var(), "error": draws.mean() - checkpoint.truth["level"][0]}


def facts(key, checkpoint):
    latest = checkpoint.history.answer.sum(where=checkpoint.latest)
    return {"truth": checkpoint.truth["level"][0], "latest": latest}


def prior_width(key, checkpoint):
    return checkpoint.state.model.prior.distributions["level"].scale


def seconds(key, checkpoint):
    return 1.0


def designs(key, checkpoint):
    return checkpoint.history.design


def coin(key, history, test, loss=0.5):
    return iidlp.Metrics.of(jnp.asarray(loss), {}, test, jnp.int32(0))


def flags(text):
    words = text.replace("@", f"{HERE}:").split()
    return [word if word.startswith("--") else f"--config.{word}" for word in words]


def launch(text, common=COMMON):
    given = ["--workdir=out", "--jobs=1", *flags(f"{common} {text}")]
    assert commands.call("run", sweeps.run, given, sweeps.field_flags(given)) == 0
    table = pd.read_csv("out/results.csv")
    return table.assign(method=table["method"].str.removeprefix(f"{HERE}:"))


def computed(text, *swept):
    """How many histories and how many results each method's one seed needs."""
    overrides = dict(one.split("=") for one in f"{text} seeds=1".replace("@", f"{HERE}:").split())
    runs = Plan(*configuration.resolve("default", overrides, swept)).runs
    rows = pd.DataFrame((run.label.method, run.collection, run.digest) for run in runs)
    return rows.groupby(0, sort=False).nunique().to_numpy().tolist()


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch, drawn):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def collect(monkeypatch):
    monkeypatch.setattr(batch, "_collect", spy := mock.Mock(wraps=batch._collect))
    return spy


def test_a_swept_parameter_and_a_baseline_that_is_run_once(collect, drawn):
    text = "methods=@Dose,@baseline metrics=@spent baseline=@baseline show=spent:higher"
    table = launch(f"{text} against=seconds --sweep=method.size=2,2.5")
    assert list(table) == [
        *("setting", "method", "method.size", "seed", "period", "spent"),
        *("answers", "seconds", "saturated", "unmixed"),
    ]
    doses = table["method.size"].where(table["method"] == "Dose", 1)
    assert table["spent"].tolist() == (doses * table["period"]).tolist()
    assert (len(table), collect.call_count) == (24, 6)
    report = Path("out/table.md").read_text("utf-8")
    assert "Above zero is better" in report
    assert "Dose, method.size=2.5 | +4.5000 ± 0.0000" in report
    assert r"method.size=2.5 & $\mathbf{7.500}" in Path("out/table.tex").read_text("utf-8")
    assert [one.axes[0].get_xlabel() for one in drawn.values()] == ["Period", "Seconds"]
    legend = [text.get_text() for text in drawn.popitem()[1].legends[0].texts]
    assert legend == [f"{HERE}:Dose, method.size={size}" for size in (2, 2.5)] + [
        f"{HERE}:baseline"
    ]

    table = launch("--config=out/config.json --trust=@ --sweep=method.size=4", common="")
    assert (len(table), collect.call_count) == (36, 8)
    assert table.query("method == 'baseline'")["seconds"].nunique() == 6
    with (
        np.load(next(Path("out/histories/method.size=4.0").glob("*baseline.1.npz"))) as copy,
        np.load(next(Path("out/histories/method.size=2.0").glob("*baseline.1.npz"))) as first,
    ):
        np.testing.assert_array_equal(copy["answer"], first["answer"])
        assert json.loads(str(copy["record"]))["label"]["point"] == {"method.size": 4}

    # No method of this command has the parameter, but the folder's other runs do.
    table = launch("--config=out/config.json methods=@baseline seeds=3", common="")
    assert (len(table), collect.call_count) == (39, 9)
    sweeps.report("out", show=["SPENT", "answers"], spread="se")
    assert "Above zero is better" in Path("out/table.md").read_text("utf-8")
    assert "Answers: mean and standard error" in Path("out/table_answers.tex").read_text("utf-8")


def test_parameters_from_flags_and_files_are_kept_with_the_runs():
    Path("mine.py").write_text(
        "def get_config(): return {'method': {'times': 3}, 'metric.price': 10, 'model.width': 2}"
    )
    text = "--config=mine.py methods=@closure metrics=@spent,@facts,@prior_width seeds=1"
    table = launch(f"{text} setting.shift=100 method.size=0.5 method.negative=true")
    assert table[["spent", "prior_width"]].to_numpy().tolist() == [[-15, 2], [-30, 2], [-45, 2]]
    assert abs(table["truth"][0] - 100) < 5
    assert json.loads(Path("out/config.json").read_bytes())["metric.price"] == 10
    with pytest.raises(ValueError, match=r"method.size of \S+ was 0.5 and is now its default"):
        launch(f"{text} setting.shift=100 method.negative=true")


def test_a_file_that_a_parameter_names_must_not_change():
    text = "methods=@from_file method.path=dose.txt seeds=1"
    Path("dose.txt").write_text("1")
    launch(text)
    Path("dose.txt").write_text("2")
    with pytest.raises(ValueError, match=r"dose\.txt has changed"):
        launch(text)


def test_a_metric_sees_the_fit_to_every_answer_so_far():
    text = "methods=@LEARNING,@SMALL metrics=@belief,@facts method.policy.size=2 seeds=1"
    table = launch(f"{text} first_scored=2").set_index("method")
    with np.load(next(Path("out/histories").glob("*LEARNING.0.npz"))) as run:
        answers = run["answer"]
    own, precision = table.loc["LEARNING"], 1 + 4 * np.array([2, 3])
    np.testing.assert_allclose(own["latest"], answers[1:], rtol=1e-5)
    np.testing.assert_allclose(own["variance"], 1 / precision, rtol=0.1)
    mean = 2 * answers.cumsum()[1:] / precision
    np.testing.assert_allclose(own["error"] + own["truth"], mean, atol=0.03)
    assert table.loc["SMALL", "variance"].isna().all()
    assert table["truth"].nunique(dropna=False) == 1


def test_batches_give_each_run_its_own_values():
    text = "methods=@Dose metrics=@spent --sweep=method.size=1,2 --sweep=metric.price=1,10"
    table = launch(f"{text} --batch=4")
    expected = table["method.size"] * table["metric.price"] * table["period"]
    assert (len(table), table["spent"].tolist()) == (24, expected.tolist())


def test_a_shared_history_is_measured_under_each_run_s_own_model(collect):
    table = launch("methods=@baseline metrics=@prior_width seeds=1 --sweep=model.width=1,3")
    assert (table["prior_width"].tolist(), collect.call_count) == ([1] * 3 + [3] * 3, 1)


def test_a_task_brings_its_model_and_its_periods_and_needs_no_evaluator(capsys):
    text = "methods=@Dose settings=@task seeds=2 metrics=@prior_width contrastive=20"
    table = launch(text, common="")
    assert table[["period", "prior_width"]].to_numpy().tolist() == [[1, 2], [2, 2]] * 2
    assert "nll" not in table
    assert f"{table['spce'][1::2].mean():.3f} ± " in capsys.readouterr().out
    with pytest.raises(ValueError, match="periods was 2 and is now 3"):
        launch(f"{text} periods=3", common="")


def test_the_evaluator_has_parameters_and_can_be_switched_off(collect):
    """The sizes are those of other tests, so they share their compiled programs."""
    text = "methods=MaxVar periods=3 seeds=1 world.people=8 world.test_size=50 evaluator.loss=7"
    table = launch(f"{text} --sweep=evaluator=none,@coin", common="").set_index("evaluator")
    assert (table["nll"][f"{HERE}:coin"].tolist(), collect.call_count) == ([7] * 3, 1)
    assert table["nll"]["none"].isna().tolist() == [True] * 3


@pytest.mark.parametrize(
    ("text", "swept", "counts"),
    [
        ("methods=Random,ID,auto evaluator=mle", "eig.draws=8,9", [[1, 1], [2, 2], [1, 1]]),
        ("methods=Random,ID,auto", "bayes.chains=2,3", [[1, 2], [1, 2], [2, 2]]),
        ("methods=Random,ID,auto", "width=4,5", [[1, 1], [2, 2], [1, 1]]),
        ("methods=Random,ID evaluator=none", "min_gain=0,0.1", [[1, 1], [2, 2]]),
        ("methods=Random evaluator=none", "world.arrival_drift=0,1", [[2, 2]]),
        (f"{COMMON} methods=@closure,@baseline", "eig.draws=8,9", [[1, 1], [1, 1]]),
        (f"{COMMON} methods=@closure,@baseline", "method.times=1,2", [[2, 2], [1, 1]]),
        (f"{COMMON} methods=@baseline", "world.people=3,4", [[1, 1]]),
        (f"{COMMON} methods=@baseline", "setting.shift=0,1", [[2, 2]]),
        (
            f"{COMMON} methods=@baseline,@from_the_prior,@LEARNING",
            "model.width=1,2",
            [[1, 1], [2, 2], [2, 2]],
        ),
    ],
)
def test_a_run_is_repeated_only_for_values_that_reach_it(text, swept, counts):
    assert computed(f"periods=3 world.people=8 world.test_size=50 {text}", swept) == counts


def test_digests_follow_contents_and_doubt_counts_as_a_difference():
    def closing_over(value):
        return lambda: value

    def recursive(value):
        def again():
            return value, again

        return again

    def local_class(value):
        class Local:
            held = value

        return Local()

    digest, lock = Sharing().digest, threading.Lock()
    same = [jnp.arange(3.0), iidlp.Model(), iidlp.get_method("auto"), jax.random.key(1), jnp.sum]
    assert digest(closing_over(same)) == Sharing().digest(closing_over(list(same)))
    assert digest(closing_over(lock)) == digest(closing_over(lock))
    values = [1, 1.0, True, jnp.zeros(2), jnp.ones(2), jnp.ones((1, 2)), lock, threading.Lock()]
    values += [jax.random.key(0), jax.random.key(1), lambda: 1, lambda: 2, jnp.sin, jnp.cos]
    made = [make(value) for make in (closing_over, recursive, local_class) for value in values]
    assert len(set(map(digest, made))) == len(made)


def test_worlds_that_make_a_new_closure_share_their_programs():
    overrides = dict(one.split("=") for one in COMMON.replace("@", f"{HERE}:").split())
    runs = Plan(*configuration.resolve("default", overrides | {"methods": "Random"}, [])).runs
    first, second = (run.world(jax.random.key(run.label.seed)) for run in runs)
    assert jax.tree.structure(first) == jax.tree.structure(second)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("methods=@closure method.sise=2", "closure has method.size, method.times, method.neg"),
        ("methods=@LEARNING --sweep=method.size=2", "LEARNING has .*method.policy.size"),
        ("methods=Random method.size=2", "only a method of your own"),
        ("--config=stored.json", "unknown field 'method.size'"),
        ("--sweep=size=1,2", "is method.size"),
        ("setting.periods=2", "bench has setting.shift$"),
        ("methods=@closure --sweep=method.times=1,1.5", "method.times must be a valid int"),
        ("methods=@closure,@whole method.size=2", "one type, but is float in .* and int in"),
        ("evaluator=mle", "mle needs a world with a test set"),
        ("metrics=spce", "use --config.show"),
        ("metrics=@SMALL", "not a function"),
        ("metrics=@designs", r"designs must be one number, but is of shape \(3,\)"),
        ("metrics=@seconds", "'seconds', whose name is taken"),
        ("metrics=@belief", "no number in any run"),
        ("metrics=@spent show=spend", "no metric 'spend': choose from spent, period"),
        ("show=nll", "no metric 'nll'"),
        ("show=answers:more", "answers:higher or answers:lower"),
        ("against=time", "no metric 'time'"),
        ("spread=iqr", "choose from sd, se"),
        ("--sweep=metrics=@spent", "cannot be swept"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(text, message):
    Path("stored.json").write_text('{"method.size": 2}')
    with pytest.raises(ValueError, match=message):
        launch(f"methods=@baseline {text}")
    assert not Path("out").exists()
