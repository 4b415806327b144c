import json
import subprocess
import sys
import textwrap
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from iidlp.cli import commands
from iidlp.cli.main import main
from iidlp.sweep.report import figures
from tests.helpers import small_stream

SMALL = [
    f"--config.{field}"
    for field in (
        "periods=3",
        "seeds=2",
        "world.people=8",
        "world.test_size=50",
        "methods=random,MAXVAR",
        "evaluator=mle",
    )
]
PLUGINS = """
    from helper import SCALE
    import distrax, flax.linen as nn, jax, jax.numpy as jnp, iidlp

    @iidlp.behaviour(valuation=iidlp.real)
    def purchase(price, *, valuation):
        return distrax.Bernoulli(logits=valuation - SCALE * price)

    def network(parameters):
        return nn.Dense(len(parameters))

    def market(key, periods):
        return iidlp.simulate_world(
            key, purchase, periods=periods, people=5, test_size=20,
            truth=lambda key, contexts: {"valuation": contexts.sum(1)},
            arrivals=lambda key, count, period: jax.random.normal(key, (count, 2)),
            offers=lambda key, count, period: jax.random.normal(key, (count,)),
        )

    def cheapest(recipe):
        return iidlp.Method(None, lambda key, period: -period.candidates)

    broken = iidlp.Method(None, lambda key, period: period.candidates * jnp.nan)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with mock.patch.object(figures, "save"):  # Each takes a second to render.
            status = main(["run", "--workdir=out", *SMALL, *arguments])
        lines = capsys.readouterr().err.splitlines()
        return status, [line for line in lines if line.startswith("iidlp:")]

    return run


def results():
    return pd.read_csv("out/results.csv")


def test_a_run_leaves_everything_and_a_second_adds_to_it(run, tmp_path):
    assert run("--config.settings=a,B") == (0, [])
    first = results()
    assert list(first)[:8] == [
        *("setting", "method", "seed", "period"),
        *("nll", "excess_nll", "mse_rationality", "mse_risk_aversion"),
    ]
    assert len(first) == 24
    assert np.isfinite(first.select_dtypes("number")).all(axis=None)
    assert set(first["method"]) == {"Random", "MaxVar"}
    with (
        np.load("out/histories/A.MaxVar.1.npz") as one,
        np.load("out/histories/A.Random.1.npz") as two,
    ):
        np.testing.assert_array_equal(one["context"], two["context"])
        assert one["design"].shape == (24, 2, 2)

    outputs = [
        tmp_path / "out" / n for n in ("table.md", "curves_A.png", "curves_B.png", "mse.png")
    ]
    outputs[0].unlink()
    assert main(["report", "out", "--baseline=maxvar"]) == 0
    assert all(path.stat().st_size > 500 for path in outputs)
    assert "Paired difference from MaxVar" in outputs[0].read_text(encoding="utf-8")

    (tmp_path / "out/histories/B.Random.0.npz").unlink()
    assert main(["run", "--config=out/config.json", "--workdir=out", "--config.seeds=3"]) == 0
    again = results().query("seed < 2").reset_index(drop=True)
    pd.testing.assert_frame_equal(again.drop(columns="seconds"), first.drop(columns="seconds"))
    assert again["seconds"][:6].equals(first["seconds"][:6])  # These runs were not made again.

    status, (message,) = run("--config.periods=2")
    assert status == 1
    assert "periods was 3 and is now 2" in message
    assert len(results()) == 36
    assert json.loads((tmp_path / "out/config.json").read_text())["periods"] == 3


def test_a_sweep_adds_a_column_and_a_file_may_configure_it(run, tmp_path):
    (tmp_path / "mine.py").write_text("def get_config(): return {'world': {'features': 2}}")
    assert run("--config=mine.py", "--sweep=world.arrival_drift=0,0.5") == (0, [])
    by_drift = results().query("period == 3").groupby("world.arrival_drift")["nll"]
    assert by_drift.size().to_dict() == {0: 4, 0.5: 4}
    assert by_drift.mean().nunique() == 2
    with np.load("out/histories/world.arrival_drift=0.5/A.Random.0.npz") as history:
        assert history["context"].shape == (24, 2)


def test_auto_with_a_search_a_budget_and_two_evaluators(run):
    fields = "methods=auto", "seeds=1", "optimise=true", "world.risk=0.2", "budget=20"
    fields += "contrastive=50", "first_scored=2", "bayes.max_attempts=1"
    assert run(*(f"--config.{field}" for field in fields), "--sweep=evaluator=bayes,mle") == (0, [])
    bayes, mle = (rows.reset_index() for _, rows in results().groupby("evaluator"))
    assert bayes[["period", "answers"]].to_numpy().tolist() == [[2, 16], [3, 20]]
    assert bayes["seconds"].equals(mle["seconds"])  # One history serves both.
    assert (bayes["width_risk_aversion"] > 0).all()
    assert mle["width_risk_aversion"].isna().all()
    assert np.all((bayes["spce"] <= np.log(51) + 1e-5) & np.isfinite(bayes["snmc"]))
    with np.load("out/histories/evaluator=mle/A.auto.0.npz") as history:
        mean, variance = history["design"][:, 0].T
    assert np.all(variance >= 0.2 * mean**2 - 1e-4)


def test_plugins_and_a_failure_that_spares_the_other_runs(run, tmp_path):
    (source := tmp_path / "stall.py").write_text(textwrap.dedent(PLUGINS))
    (helper := tmp_path / "helper.py").write_text("SCALE = 1")
    names = "behaviour=stall:purchase", "network=stall:network", "settings=stall:market"
    arguments = [f"--config.{name}" for name in (*names, "methods=stall:cheapest,stall:broken,ID")]
    status, (message,) = run(*arguments)
    assert status == 1
    assert "2 of 6 runs failed, such as stall:broken" in message
    assert "score is not finite" in message
    assert results().groupby("method")["mse_valuation"].count().to_dict() == {
        "ID": 6,
        "stall:cheapest": 6,
    }
    log = (tmp_path / "out/errors.log").read_text(encoding="utf-8")
    assert [log.count(f"stall:broken in stall:market with seed {n}") for n in (0, 1)] == [1, 1]
    helper.write_text("SCALE = 2")
    assert "helper has changed" in run(*arguments)[1][0]
    source.write_text(source.read_text() + "# edited\n")
    assert "stall:market has changed" in run(*arguments)[1][0]


def test_a_stream_of_any_name_and_size_without_true_values(run, tmp_path):
    stream = {n: a for n, a in small_stream().items() if "risk" not in n and "rational" not in n}
    np.savez(tmp_path / ".pilot.npz", **stream)
    assert run("--config.data=.", "--config.settings=.pilot") == (0, [])
    assert results()["setting"].tolist() == [".pilot"] * 12
    assert results()["nll"].notna().all()
    assert results()["excess_nll"].isna().all()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--config.methods=ID,Best", "unknown method 'Best'"),
        ("--config.methods=", "methods is empty"),
        ("--config.methods=nowhere:rule", "nowhere"),
        ("--config.network=math:pi", "math:pi is neither a network"),
        ("--config.network=builtins:list", "neither a network nor"),
        ("--config.network=math:sqrt", "math:sqrt failed"),
        ("--config.methods=iidlp:Method", "needs a criterion or a policy"),
        ("--config.methods=iidlp:real", "not a Method, a Policy"),
        ("--config.evaluator=math:pi", "neither an Evaluator"),
        ("--config.settings=math:pi", "math:pi is neither a function"),
        ("--config.settings=math:sqrt", "math:sqrt failed"),
        ("--config.model=iidlp:real", "not a model"),
        ("--config.model=mine", "the form module:name"),
        ("--config.model=mine:model --config.individual=r", "takes the place of individual"),
        ("--config.individual=risk", "unknown parameter 'risk'"),
        ("--config.world.stay=0", "stay must be positive"),
        ("--config.world.random_effect=-1", "standard deviation"),
        ("--config.perods=3", "config.perods"),
        ("--config.seeds=many", "seeds must be a valid int"),
        ("--config.seeds=0", "seeds must be positive"),
        ("--config.settings=F", "unknown setting 'F'"),
        ("--config.evaluator=best", "unknown evaluator 'best'"),
        ("--config.eig.estimator=exact", "unknown estimator 'exact'"),
        ("--config.eig.draws=0", "draws must be a positive integer"),
        ("--config.learnt_prior_scale=-1", "learnt_prior_scale must be positive"),
        ("--config.world.people=0", "people must be positive"),
        ("--config.baseline=ID", "baseline 'ID'"),
        ("--config=absent", "'absent'"),
        ("--sweep=eig.drawz=1,2", "did you mean 'eig.draws'"),
        ("--sweep=seeds=1,2", "cannot be swept"),
        ("--config.data=nowhere", "A.npz"),
        ("--config.data=. --config.settings=cut", "cut.npz is not an intact"),
        ("--config.data=. --config.settings=good --config.periods=4", "the stream has 3"),
        ("--config.data=. --config.settings=good --config=published", "initial_weights.npz"),
        ("--config.data=. --config.settings=good --config.optimise=true", "simulated world"),
        ("--workdir=good.npz/out", "good.npz"),
        ("--workdir=.", "results.csv is not a sweep's"),
        ("stray", "unexpected argument 'stray'"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(run, tmp_path, arguments, named):
    np.savez(tmp_path / "good.npz", **small_stream())
    (tmp_path / "results.csv").write_text("mine")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "good.npz").read_bytes()[:900])
    status, (message,) = run(*arguments.split())
    assert status == 1
    assert named in message
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "cut.npz",
        "good.npz",
        "results.csv",
    ]
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_a_folder_with_someone_else_s_figure_is_refused(run, tmp_path):
    (tmp_path / "curves_A.pdf").write_text("mine")
    assert "curves_A.pdf is not a sweep's" in run("--workdir=.")[1][0]


def test_help_lists_the_fields(capsys):
    assert main(["run", "--help"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "--config.variational.learning_rate: Adam's step size. By default 0.02." in text


def test_a_docstring_gives_a_command_s_help(capsys):
    def greet(name, *, times=1):
        """Greets someone.

        It is polite: very.

        Args:
            name: Whom to greet.
            times: How often, such as
                this: twice.

        Returns:
            The exit status.
        """
        return len(name) * times

    assert commands.call("greet", greet, ["--times=2", "Ann"]) == 6
    assert commands.call("greet", greet, ["--help"]) == 0
    assert " ".join(capsys.readouterr().out.split()) == (
        "usage: iidlp greet NAME [flags] Greets someone. It is polite: very. NAME: Whom to greet. "
        "--times: How often, such as this: twice. (default: '1') (an integer)"
    )


def test_importing_starts_no_backend_and_the_command_exits_with_its_status():
    code = "import iidlp.cli.main, jax._src.xla_bridge as b; print(b.backends_are_initialized())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
    done = subprocess.run([sys.executable, "-m", "iidlp", "fly"], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("iidlp: unknown command 'fly'")
    assert done.stderr.count("\n") == 1
