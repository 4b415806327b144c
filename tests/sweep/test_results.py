import numpy as np
import pandas as pd
import pytest
from scipy import stats

from iidlp.host import files
from iidlp.sweep import figures, results, tables

FINAL = np.random.default_rng(0).uniform(0.3, 0.5, (2, 2, 6))  # setting, method, seed


@pytest.fixture
def table():
    return pd.DataFrame(
        {"setting": "AB"[s], "method": ["Ours", "Random"][m], "seed": seed, "period": period}
        | {"nll": nll + 2 - period, "mse_level": nll, "mse_other": np.nan, "seconds": 2.0 * period}
        for (s, m, seed), nll in np.ndenumerate(FINAL)
        for period in (1, 2)
    )


def test_differences_are_paired_by_seed(table):
    shuffled = table.sample(frac=1, random_state=0)
    differences = results.paired_differences(shuffled, "Random").loc["Ours"]
    paired = FINAL[:, 0] - FINAL[:, 1]
    for setting, values in {"A": paired[0], "B": paired[1], "pooled": paired.mean(0)}.items():
        assert differences.loc[setting].tolist() == pytest.approx(
            [values.mean(), stats.sem(values)]
        )


def test_only_seeds_that_have_every_setting_are_pooled(table):
    pooled = results.paired_differences(table.query("setting == 'A' or seed < 3"), "Random")
    expected = (FINAL[:, 0, :3] - FINAL[:, 1, :3]).mean()
    assert pooled["mean"]["Ours", "pooled"] == pytest.approx(expected)


def test_the_table_and_the_curves_show_mean_and_sd(table):
    text = tables.summary(table, "Random")
    assert f"{FINAL[1, 0].mean():.3f} ± {FINAL[1, 0].std(ddof=1):.3f} | 4.000" in text
    nll, error = figures.learning_curves(table, "B").axes
    np.testing.assert_allclose(nll.lines[1].get_ydata(), FINAL[1, 1].mean() + np.array([1, 0]))
    assert error.get_ylabel() == "MSE of level"
    heights = [bar.get_height() for bar in figures.mse_bars(table).axes[0].patches]
    np.testing.assert_allclose(heights, FINAL.mean(2).T.ravel())


def test_more_methods_than_colours_can_be_saved(table, tmp_path):
    many = pd.concat(table.assign(method=table["method"] + str(number)) for number in range(7))
    figures.save(figures.learning_curves(many, "A"), tmp_path / "curves")
    assert (tmp_path / "curves.pdf").read_bytes().startswith(b"%PDF")


def test_results_survive_a_spreadsheet(table, tmp_path):
    text = (
        table.rename(columns=str.upper).to_csv(index=False, lineterminator="\r\n") + ",,,,,,,\r\n"
    )
    (tmp_path / "results.csv").write_bytes(text.encode("utf-8-sig"))
    pd.testing.assert_frame_equal(results.read_results(tmp_path), table)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(columns="nll"), "no column 'nll'"),
        (
            lambda t: t.astype(object).replace({"seconds": {4.0: "slow"}}),
            "row 2: seconds is 'slow'",
        ),
        (lambda t: pd.concat([t, t[:1]]), "row 49: an earlier row is repeated"),
        (lambda t: t.replace({"Ours": ""}), "row 1: no setting or no method"),
        (lambda t: t[:-1], "row 47: the run stops before the others"),
        (lambda t: t[:0], "no results"),
    ],
)
def test_faulty_results_are_named(table, tmp_path, change, message):
    results.write_results(change(table), tmp_path)
    with pytest.raises(ValueError, match=message):
        results.read_results(tmp_path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "kept.txt").write_text("old")

    def write():
        with files.replacing(path) as draft:
            draft.write_text("half")
            raise OSError

    with pytest.raises(OSError):  # noqa: PT011
        write()
    assert [one.read_text() for one in tmp_path.iterdir()] == ["old"]
