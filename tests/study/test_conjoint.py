"""Attributes with levels: reading them, what a fit reports, and questions made from them."""

import itertools
import json
import sqlite3

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special

from experiments import conjoint as camera
from experiments.cases import CASES
from iidlp import study
from iidlp.cli.main import main
from iidlp.study import Study
from iidlp.study.data import layouts
from iidlp.study.data.attributes import Attribute, AttributeSpec
from iidlp.study.data.spec import load_spec
from iidlp.study.data.tables import table_files
from iidlp.study.estimation.spec_fit import prepare
from iidlp.study.planning.outset import Outset
from iidlp.study.planning.rehearsal import rehearse

ATTRIBUTES = {
    "brand": ["Acme", "Bolt", "Cue Co"],
    "wifi": {"levels": ["No", "Yes"], "better": "higher"},
    "price": {"levels": [1000, 1100, 1200], "column": "cost"},
}
SPEC = {
    "behaviour": "multinomial_logit",
    "person": "id",
    "question": ["version", "task"],
    "option": "concept",
    "answer": ["Task*"],
    "options": 2,
    "none": True,
    "attributes": ATTRIBUTES,
}
DESIGN = pd.DataFrame(
    [
        [1, 1, 1, "Acme", "No", 1000],
        [1, 1, 2, "Cue Co", "Yes", 1200],
        [1, 2, 1, "Bolt", "Yes", 1100],
        [1, 2, 2, "Acme", "No", 1100],
        [2, 1, 1, "Bolt", "No", 1200],
        [2, 1, 2, "Bolt", "Yes", 1200],
        [2, 2, 1, "Cue Co", "No", 1000],
        [2, 2, 2, "Acme", "Yes", 1000],
    ],
    columns=["version", "task", "concept", "brand", "wifi", "cost"],
)
ANSWERS = pd.DataFrame({"id": ["a", "b"], "version": [2, 1], "Task1": [1, 3], "Task2": [2, 1]})
NONE = [0, 0, 0, 0, 1]
READ = {
    ("a", 0): [[1, 0, 0, 100, 0], [1, 0, 1, 100, 0], NONE],
    ("b", 2): [[0, 0, 0, -100, 0], [0, 1, 1, 100, 0], NONE],
    ("a", 1): [[0, 1, 0, -100, 0], [0, 0, 1, -100, 0], NONE],
    ("b", 0): [[1, 0, 1, 0, 0], [0, 0, 0, 0, 0], NONE],
}
BRANDS, WIFI, PER_DOLLAR, DECLINING = {"Acme": 0, "Bolt": 1, "Cue Co": -0.5}, 0.8, -0.006, 0.3


def read(spec=SPEC, answers=ANSWERS, questions=DESIGN):
    _, table_format = prepare(load_spec(spec))
    rows, _ = layouts.read_answers(table_format, answers, None, questions)
    assert table_format.offered(rows.designs).all()
    keys = zip(rows.table[table_format.spec.person].texts(), rows.answers, strict=True)
    return dict(zip(keys, table_format.by_option(rows.designs).tolist(), strict=True))


def with_attribute(**changed):
    return SPEC | {"attributes": ATTRIBUTES | changed}


def test_a_design_with_versions_is_joined_to_a_row_per_respondent():
    assert read() == READ


def test_levels_may_be_numbered_coded_or_spelt_otherwise():
    numbered = DESIGN.replace({"Acme": 1, "Bolt": 2, "Cue Co": 3, "No": 1, "Yes": 2})
    assert read(questions=numbered) == READ
    assert read(questions=DESIGN.replace({"Cue Co": " cue  CO", 1100: "1100.00"})) == READ
    coded = with_attribute(price=ATTRIBUTES["price"] | {"codes": [3, 2, 1]})
    assert read(coded, questions=DESIGN.assign(cost=(1300 - DESIGN["cost"]) // 100)) == READ
    ranged = with_attribute(price={"range": [1000, 1200], "column": "cost"})
    assert read(ranged) == READ


def test_the_other_layouts_read_the_same():
    asked = ANSWERS.melt(["id", "version"], var_name="task", value_name="choice")
    asked["task"] = asked["task"].str[4:].astype(int)
    assert read(SPEC | {"answer": "choice"}, asked) == READ
    long = asked.merge(DESIGN)
    marked = long.assign(choice=1 * (long["choice"] == long["concept"]))  # None has no row.
    assert read(SPEC | {"answer": "choice"}, marked, None) == READ
    wide = DESIGN.pivot(index=["version", "task"], columns="concept")
    wide = wide.set_axis([f"{name}_{option}" for name, option in wide], axis=1).reset_index()
    assert read(SPEC | {"option": None}, questions=wide) == READ


def test_keys_of_several_columns_do_not_collide():
    answers = ANSWERS.assign(wave=["x+y", "x"], id=["z", "y+z"])
    assert len({person for person, _ in read(SPEC | {"person": ["wave", "id"]}, answers)}) == 2


QUALTRICS = [
    ["StartDate", "ResponseId", "id", "version", "Task1", "Task2"],
    ["Start Date", "Response ID", "id", "version", "Which, if any,\nwould you buy?", "And now?"],
    [f'{{"ImportId":"{name}"}}' for name in ("startDate", "_recordId", "id", "v", "QID1", "QID2")],
    ["2027-01-02 10:00", "R_1", "a", 2, 1, 2],
    ["2027-01-02 10:05", "R_2", "b", 1, 3, 1],
]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("a.csv", [0, 1, 2, 3, 4]),
        ("a.csv", [0, 2, 3, 4]),
        ("a.csv", [0, 1, 2, 3, 0, 1, 2, 4]),
        ("a.xlsx", [0, 1, 3, 4]),
    ],
)
def test_the_rows_that_qualtrics_adds_are_not_data(name, rows, tmp_path):
    frame = pd.DataFrame([QUALTRICS[row] for row in rows])
    write = (
        frame.to_csv if name.endswith("csv") else lambda path, **more: frame.to_excel(path, **more)
    )
    write(tmp_path / name, index=False, header=False)
    assert read(answers=tmp_path / name) == READ


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"questions": DESIGN.replace({"Bolt": "Volt"})}, "'Volt' is not a level of brand"),
        ({"questions": DESIGN.assign(cost=2)}, "list them as codes"),
        ({"questions": DESIGN.replace({"No": 0, "Yes": 1})}, "'0' is not a level of wifi"),
        ({"answers": ANSWERS.assign(version=[2, 3])}, r"'3\+1' is not in"),
        ({"answers": ANSWERS.assign(Task3=1)}, "'Task3' is not in"),
        ({"answers": ANSWERS.assign(Task_1=1)}, "name the same question"),
        ({"spec": with_attribute(price={"range": [1000, 1150], "column": "cost"})}, "outside"),
        ({"spec": with_attribute(brand=["a", "A"])}, "repeated"),
        ({"spec": with_attribute(brand={"levels": ["a", "b"], "codes": [1]})}, "but 1 codes"),
        ({"spec": with_attribute(price={"range": [0, 1e9], "step": 1})}, "2 to 200 levels"),
        ({"spec": SPEC | {"forbidden": [{"brand": "Zed"}]}}, "no level of brand"),
        ({"spec": SPEC | {"behaviour": "power_utility"}}, "are for multinomial_logit"),
    ],
)
def test_a_fault_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        read(**given)


def test_levels_that_are_other_levels_codes_are_written_as_codes_and_offered_as_values():
    seats = Attribute("seats", AttributeSpec([2, 3, 4], codes=[1, 2, 3], categorical=True))
    column = table_files.read(pd.DataFrame({"seats": [2, 3]}), "seats", [])["seats"]
    coded, valued = (seats.read(column, np.ones(2, bool), any_number=one) for one in (False, True))
    assert (seats.values(coded), seats.cells(coded), seats.values(valued)) == (
        [3, 4],
        [2, 3],
        [2, 3],
    )


def test_an_attribute_s_settings_hold_for_each_level_without_its_own():
    model, _ = prepare(load_spec(SPEC | {"parameters": {"brand[Bolt]": 1.0, "brand": "shared"}}))
    assert model.behaviour.fixed == (("brand[Bolt]", 1.0),)
    assert set(model.individual) == {"wifi[Yes]", "price", "none"}


def utility(products):
    worths = products["brand"].map(BRANDS) + WIFI * (products["wifi"] == "Yes")
    return (worths + PER_DOLLAR * (products["cost"] - 1100)).to_numpy()


@pytest.fixture(scope="module", params=["multinomial_logit", "wtp_logit"])
def report(request):
    """6,000 answers by people who are all alike."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"task": np.arange(6000).repeat(2), "concept": [1, 2] * 6000})
    for name, levels in {
        "brand": [*BRANDS],
        "wifi": ["No", "Yes"],
        "cost": [1000, 1100, 1200],
    }.items():
        rows[name] = random.choice(levels, len(rows))
    utilities = np.c_[utility(rows).reshape(-1, 2), np.full(6000, DECLINING)]
    rows["answer"] = 1 + np.argmax(utilities + random.gumbel(size=(6000, 3)), 1).repeat(2)
    spec = SPEC | {"person": None, "question": "task", "answer": "answer", "inference": "newton"}
    return study.fit(spec | {"behaviour": request.param, "price": "price"}, rows, held_out=0)


def test_part_worths_importances_and_willingness_to_pay(report, tmp_path):
    worths = [0, 1, -0.5, 0, 0.8, 0, -0.6, -1.2]
    np.testing.assert_allclose(report.part_worths["estimate"], worths, atol=0.12)
    assert report.part_worths.index[2] == ("brand", "Cue Co")
    ranges = np.array([1.5, 0.8, 1.2])
    np.testing.assert_allclose(report.importances["estimate"], ranges / ranges.sum(), atol=0.03)
    paid = report.willingness_to_pay
    np.testing.assert_allclose(paid["estimate"], np.array(worths[:5]) / 0.006, atol=25)
    assert 10 < (paid["upper"] - paid["lower"])["wifi", "Yes"] < 60
    assert "## Willingness to pay" in str(report)


def test_shares_of_new_products(report, tmp_path, capsys):
    products = pd.DataFrame({"market": ["a", "b", "a"], "product": ["x", "y", "z"]})
    products = products.assign(
        brand=["Bolt", "Acme", "Cue Co"], wifi="Yes", cost=[1150, 1000, 1025]
    )
    x, y, z = utility(products)
    expected = [*special.softmax([x, z, DECLINING]), *special.softmax([y, DECLINING])]
    report.model.save(tmp_path / "model.npz")
    products.rename(columns={"cost": "price"}).to_csv(tmp_path / "products.csv", index=False)
    given = [str(tmp_path / name) for name in ("model.npz", "products.csv")]
    assert main(["shares", *given, f"--out={tmp_path}/shares.csv"]) == 0
    found = pd.read_csv(tmp_path / "shares.csv")
    assert found["product"].tolist() == ["x", "z", "none", "y", "none"]
    np.testing.assert_allclose(found["share"], expected, atol=0.025)
    assert ((found["lower"] < found["share"]) & (found["share"] < found["upper"])).all()
    assert report.model.shares(products, none=False)["share"].tolist()[2] == 1
    with pytest.warns(UserWarning, match="beyond the levels"):
        report.model.shares(products.assign(cost=2000))
    assert report.model.predict(questions=DESIGN[:2])["p_none"].tolist() == pytest.approx(
        [special.softmax([*utility(DESIGN[:2]), DECLINING])[2]], abs=0.025
    )


def test_the_camera_files_read_as_their_coding_by_hand(human_data):
    given = human_data / "camera_answers.csv", None, human_data / "camera_design.csv"
    _, table_format = prepare(load_spec(camera.SPEC))
    rows, _ = layouts.read_answers(table_format, *given)
    by_hand = CASES["camera"].table(human_data).sort_values(["scenario", "xsurvnum"])
    names = list(CASES["camera"].spec["options"]["1"])
    theirs = np.stack([by_hand[[f"{name}_{k}" for name in names]] for k in "1234"], 1)
    ours, parameters = (
        table_format.by_option(rows.designs),
        np.random.default_rng(0).normal(size=10),
    )
    margins = (ours[:, :4] - ours[:, 4:]) @ parameters
    np.testing.assert_allclose(margins, theirs @ camera.in_reference_terms(parameters), atol=1e-9)
    np.testing.assert_array_equal(rows.answers + 1, by_hand["answer"])


LIVE = SPEC | {"answer": "chosen", "forbidden": [{"brand": "Acme", "wifi": "Yes"}]}


def check_questions(rows, by):
    """No option is forbidden, or as good as another in its question, and no question recurs."""
    rows = rows[rows["concept"] != "none"]
    assert not ((rows["brand"] == "Acme") & (rows["wifi"] == "Yes")).any()
    seen = set()
    for (owner, *_), options in rows.groupby(by):
        listed = list(options[["brand", "wifi", "cost"]].itertuples(index=False))
        for one, other in itertools.permutations(listed):
            assert one.brand != other.brand or one.wifi < other.wifi or one.cost > other.cost
        assert (owner, frozenset(listed)) not in seen
        seen.add((owner, frozenset(listed)))


@pytest.mark.parametrize("rule", ["adaptive", "random", "population"])
def test_a_study_makes_its_questions_and_keeps_the_user_s_columns(rule, tmp_path):
    live = Study.create(tmp_path / "study.db", spec=LIVE, rule=rule)
    people = pd.DataFrame({"id": ["a", "b"]})
    asks = pd.concat([live.propose(people, count=3, refit=False) for _ in range(2)])
    assert list(asks) == [
        "ask",
        "id",
        "version",
        "task",
        "concept",
        "brand",
        "wifi",
        "cost",
        "chosen",
    ]
    assert asks["concept"].tolist() == ["1", "2", "none"] * 12
    check_questions(asks, ["id", "ask"])
    asks.assign(chosen=["1", "", ""] * 12).to_csv(tmp_path / "a.csv", index=False)
    assert live.record(tmp_path / "a.csv").new == 12
    live.record({"ask": live.ask("c")["ask"], "chosen": "none"})
    export = live.export()
    assert export["chosen"].tolist() == [1, 0, 0] * 12 + [0, 0, 1]
    _, table_format = prepare(load_spec(LIVE))
    rows, _ = layouts.read_answers(table_format, export, None, None)
    assert rows.answers.tolist() == [0] * 12 + [2]
    with sqlite3.connect(live.path) as connection:
        stored = [design for (design,) in connection.execute("SELECT design FROM asks")]
    connection.close()
    assert [str(row).replace(" ", "") for row in rows.designs.tolist()] == stored


def test_adaptive_questions_teach_more_than_fixed_ones_and_those_more_than_random_ones():
    outset = Outset.of(key := jax.random.key(0), LIVE, None, None, ())
    interviewer, table_format = outset.interviewer, outset.interviewer.fitted.table_format
    draws = np.asarray(interviewer.utilities(key, interviewer.prior(np.zeros(1)), 4000))
    truth, variances = draws[:, :150], {}
    for rule in ("adaptive", "fixed", "random"):
        named = dict(zip(table_format.attributes, truth, strict=True))
        asks = rehearse(key, outset, ["{}"] * 150, named, rule, 6)
        designs = table_format.by_option(np.array([json.loads(ask.design) for ask in asks]))
        logs = special.log_softmax(designs @ draws, 1)[
            range(900), [int(one.answer) for one in asks]
        ]
        weights = special.softmax(logs.reshape(150, 6, -1).sum(1), 1)
        spread = weights @ draws.T**2 - (weights @ draws.T) ** 2
        variances[rule] = np.mean(spread[:, :4] / draws.var(1)[:4])
    assert variances["adaptive"] < variances["fixed"] < variances["random"]


def test_levels_that_make_no_question_are_refused_at_once(tmp_path):
    spec = LIVE | {"attributes": {"price": [1, 2, 3]}, "forbidden": []}
    with pytest.raises(ValueError, match="none is forbidden, repeated or dominated"):
        Study.create(tmp_path / "study.db", spec=spec)
    assert not (tmp_path / "study.db").exists()


def test_a_fixed_design_is_a_table_of_questions():
    design = study.efficient_design(LIVE, count=6, versions=2)
    assert list(design) == ["version", "task", "concept", "brand", "wifi", "cost"]
    assert design.groupby(["version", "task"]).size().tolist() == [3] * 12
    check_questions(design, ["version", "task"])
    assert len(read(SPEC, ANSWERS.assign(Task2=[3, 2]), design)) == 4


def test_the_precision_of_a_plain_logit_is_that_of_its_fisher_information():
    spec = {"behaviour": "multinomial_logit", "individual": False, "inference": "newton"}
    spec["options"], random = {"a": {"x": "x"}, "b": {"x": 0}}, np.random.default_rng(0)
    questions = pd.DataFrame({"x": [1.0, -1.0]})
    answers = questions.sample(20_000, replace=True, random_state=0)
    answers["answer"] = np.where(answers["x"] > random.logistic(size=20_000), "a", "b")
    pilot = study.fit(spec, answers, held_out=0).model
    found = study.precision(
        pilot, respondents=[200, 800], count=2, rule="fixed", questions=questions
    )
    information = 2 * np.array([200, 800]) * special.expit(1) * special.expit(-1)
    np.testing.assert_allclose(found["margin"], 1.645 / np.sqrt(information), rtol=0.12)
    np.testing.assert_allclose(found["size"], 1, atol=0.05)
    with pytest.raises(ValueError, match="not 3 different questions"):
        study.precision(pilot, count=3, rule="fixed", questions=questions)
