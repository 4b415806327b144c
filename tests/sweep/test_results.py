import os
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from iidlp.host import files
from iidlp.sweep import columns, results
from iidlp.sweep.report import figures, outputs, statistics, tables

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
    differences = statistics.paired_differences(shuffled, "Random").loc["Ours"]
    paired = FINAL[:, 0] - FINAL[:, 1]
    for setting, values in {"A": paired[0], "B": paired[1], "pooled": paired.mean(0)}.items():
        assert differences.loc[setting].tolist() == pytest.approx(
            [values.mean(), stats.sem(values)]
        )


def test_only_seeds_that_have_every_setting_are_pooled(table):
    pooled = statistics.paired_differences(table.query("setting == 'A' or seed < 3"), "Random")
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


def test_any_column_is_tabled_with_its_own_sense_of_better(table):
    table = table.drop(columns="nll").assign(profit=table["nll"] / 100, spce=table["nll"])
    table.loc[table["method"] == "Ours", ["profit", "spce"]] += [0.01, 1]
    text = tables.summary(table, "Random")
    bound, profit = FINAL[0, 0] + 1, FINAL[0, 0] / 100 + 0.01
    assert f"{bound.mean():.3f} ± {stats.sem(bound):.3f}" in text
    assert f"{profit.mean():.5f} ± {profit.std(ddof=1):.5f}" in text
    assert f"{(profit - FINAL[0, 1] / 100).mean():+.6f} ± " in text
    assert (text.count("Above zero is better"), text.count("Below zero")) == (1, 1)  # spce, mse

    def bold(shown):
        lines = tables.latex(table, columns.shown(shown)).splitlines()
        return [line.split()[0] for line in lines if "mathbf" in line]

    assert [bold(f"profit{end}") for end in (":higher", ":lower", "")] == [["Ours"], ["Random"], []]
    tiny = tables.latex(table.assign(profit=2e-9), columns.shown("profit"))
    assert r"$2.00\times 10^{-9} \pm" in tiny


def test_a_metric_against_seconds(table):
    table = table.assign(gain=-table["nll"], seconds=table["seconds"] + table["seed"])
    (axes,) = figures.learning_curves(table, "A", [columns.shown("gain")], "seconds").axes
    final = FINAL[0, 0].mean()
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[4.5, -final - 1], [6.5, -final]])
    assert (axes.get_xlabel(), axes.get_yscale()) == ("Seconds", "linear")


@pytest.mark.filterwarnings("ignore:notes in")
def test_a_metric_that_some_runs_lack_and_a_column_of_notes(table, tmp_path):
    scored = (table["method"] == "Ours") & (table["setting"] == "A")
    edited = table.assign(nll=table["nll"].where(scored), mse_other="NA", notes="redo")
    results.write_results(edited, tmp_path)
    with pytest.warns(UserWarning, match="notes in .* is not numbers"):
        read = results.read_results(tmp_path)
    read["early"] = np.where(table["period"] == 1, 1, np.nan)
    text = tables.summary(read, "Random")
    assert re.search(rf"Ours +\| {FINAL[0, 0].mean():.3f} ± .*\n\| Random +\| +\| 4.000", text)
    assert "Paired" not in text
    assert [axes.get_ylabel() for axes in figures.learning_curves(read, "B").axes] == [
        "MSE of level"
    ]
    with pytest.raises(ValueError, match="no metric 'notes': choose from period, nll, mse_level"):
        outputs.write_report(tmp_path, show=["notes"])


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
        (lambda t: t.drop(columns="seed"), "no column 'seed'"),
        (lambda t: t.assign(nll=t["nll"].where(t.index != 3)), "line 5: nll is ''"),
        (lambda t: t.assign(own=["lost", *range(47)]), "line 2: own is 'lost'"),
        (
            lambda t: t.astype(object).replace({"seconds": {4.0: "slow"}}),
            "line 3: seconds is 'slow'",
        ),
        (lambda t: pd.concat([t, t[:1]]), "line 50: an earlier row is repeated"),
        (lambda t: t.replace({"Ours": ""}), "line 2: no setting or no method"),
        (lambda t: t[:-1], "line 48: this run has fewer periods"),
        (lambda t: t[1:], "line 2: this run has fewer periods"),
        (lambda t: t.replace({"seconds": {4.0: np.inf}}), "line 3: seconds is 'inf'"),
        (lambda t: t.assign(NLL=0), "two columns named 'nll'"),
        (lambda t: t[:0], "no results"),
    ],
)
def test_faulty_results_are_named(table, tmp_path, change, message):
    results.write_results(change(table), tmp_path)
    with pytest.raises(ValueError, match=message):
        results.read_results(tmp_path)


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({1: ("0.", "0,")}, "line 2: 9 cells under 8 columns"),
        ({5: (",,", ",")}, "line 6: 7 cells under 8 columns"),
        ({1: ("Ours", '"Ours'), 3: ("Ours", 'Ours"')}, "line 4: a quotation mark"),
    ],
)
def test_no_line_is_cut_padded_or_swallowed(table, tmp_path, edits, message):
    lines = table.to_csv(index=False).splitlines()
    for number, edit in edits.items():
        lines[number] = lines[number].replace(*edit, 1)
    (tmp_path / "results.csv").write_text("\n".join(lines))
    with pytest.raises(ValueError, match=message):
        results.read_results(tmp_path)


def test_the_order_of_the_columns_does_not_matter(table, tmp_path):
    swept = pd.concat(table.assign(width=width, nll=table["nll"] + width) for width in (4, 8))
    order = ["width", "method", "mse_level", "nll", "seed", "seconds", "period", "setting"]
    results.write_results(swept[order], tmp_path)
    text = tables.summary(results.read_results(tmp_path), None)
    assert f"| Ours, width=8   | {8 + FINAL[0, 0].mean():.3f} ± " in text


def test_names_stay_text(table, tmp_path):
    name = "_my|<b>$^$"
    named = table.replace({"Ours": name, "A": "seconds", "B": "$_$"})
    text = tables.summary(named, "Random")
    assert r"| _my\|\<b>$^$ " in text
    assert f"{FINAL[0, 0].mean():.3f} ± " in text
    for figure in (figures.learning_curves(named, "$_$"), figures.mse_bars(named)):
        assert [entry.get_text() for entry in figure.legends[0].texts] == [name, "Random"]
        figures.save(figure, tmp_path / "figure")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_report_replaces_each_file_whole_and_keeps_its_permissions(table, tmp_path):
    results.write_results(table.query("setting == 'A'"), tmp_path)
    (tmp_path / "config.json").write_text("[]")
    for name in (names := ("table.md", "table.tex", "curves_A.png", "curves_A.pdf", "mse.pdf")):
        (tmp_path / name).touch(0o600)
        (tmp_path / f"old {name}").hardlink_to(tmp_path / name)
    outputs.write_report(tmp_path)
    for name in names:
        old, new = (tmp_path / f"old {name}").stat(), (tmp_path / name).stat()
        assert (old.st_size, new.st_size > 100, new.st_mode & 0o777) == (0, True, 0o600)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "kept.txt").write_text("old")

    def write():
        with files.replacing(path) as draft:
            draft.write_text("half")
            raise OSError

    with pytest.raises(OSError):  # noqa: PT011
        write()
    assert [one.read_text() for one in tmp_path.iterdir()] == ["old"]
