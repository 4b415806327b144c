import io

import distrax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import iidlp
from iidlp.study.data import encoding, expressions, layouts
from iidlp.study.data.answers import Answers
from iidlp.study.data.spec import load_spec
from iidlp.study.data.tables import table_files
from iidlp.study.estimation.spec_fit import prepare

SPEC = {
    "behaviour": "multinomial_logit",
    "person": "id",
    "answer": "mode",
    "context": ["home town", "income"],
    "no_answer": [0],
    "options": {
        "bus": {"cost": "bus_cost", "is_bus": 1},
        "car": {"label": ["car", 2], "cost": "car_cost", "available": "has_car"},
    },
}
CLEAN = """\
id,home town,income,trip,bus_cost,car_cost,has_car,mode
ann,Zürich,1000,t1,2.5,4,1,car
ann,Zürich,1000,t2,1.25,,0,bus
bo,Bern,,t1,2.5,4,1,bus
bo,Bern,,t2,1.25,,0,0
cy,Zürich,4000,t1,2.5,4,1,2
"""
FRAME = pd.read_csv(io.StringIO(CLEAN))
FIRST, SECOND = [2.5, 1, 4, 0, 1, 1], [1.25, 1, 0, 0, 1, 0]


def read(source, spec=SPEC, people=None, questions=None):
    _, form = prepare(load_spec(spec))
    rows, _ = layouts.read_answers(form, source, people, questions)
    return Answers.of(form, encoding.learn(rows.table, spec.get("context", []), []), rows)


def assert_is_the_example(data):
    data = data.take(np.lexsort((-data.designs[:, 0], data.people)))
    assert data.people.tolist() == [0, 0, 1, 2]
    assert data.answers.tolist() == [1, 0, 0, 1]
    assert data.designs.tolist() == [FIRST, SECOND, FIRST, FIRST]
    low, high = -(0.5**0.5), 2**0.5
    np.testing.assert_allclose(
        data.contexts, [[0, low, 0], [0, low, 0], [1, 0, 1], [0, high, 0]], rtol=1e-6
    )


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (path := tmp_path / "answers [1].csv").write_bytes(text.encode(encoding))
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("home town,", " Home_Town ,")
        .replace(",car\n", ", CAR \n")
        .replace("ann,Z", " ann ,z", 1),
        CLEAN.replace("\nbo", "\n\n,,,,,,,\nbo", 1),
        CLEAN.replace("ü", "u\u0308", 1),
        "Travel survey\n\n" + CLEAN,
        "Travel survey,,,,,,,\n,,,,,,,\n" + CLEAN,
        CLEAN.replace("Bern,,", "Bern,NA,").replace(",2\n", ",2.0\n"),
    ],
)
def test_files_as_people_save_them_read_alike(saved, text):
    assert_is_the_example(read(saved(text)))


def test_frames_and_parquet_read_alike(tmp_path):
    FRAME.to_parquet(tmp_path / "answers.parquet")
    for source in (
        FRAME,
        FRAME.set_index("id"),
        FRAME.assign(notes=[[1], {}, None, 2.0, "x"]),
        FRAME.convert_dtypes(),
        FRAME.astype("category"),
        tmp_path / "answers.parquet",
    ):
        assert_is_the_example(read(source))


def test_every_layout_reads_alike():
    spec, people = (
        SPEC | {"question": "trip"},
        FRAME[["id", "home town", "income"]].drop_duplicates(),
    )
    questions = FRAME[["trip", "bus_cost", "car_cost", "has_car"]].drop_duplicates()
    answers = FRAME[["id", "trip", "mode"]]
    renamed = people.rename(columns={"id": "key"})[::-1]
    assert_is_the_example(read(answers, spec | {"people_key": "key"}, renamed, questions[::-1]))
    by_person = answers.pivot(index="id", columns="trip", values="mode").reset_index().merge(people)
    assert_is_the_example(read(by_person, spec | {"answer": ["t*"]}, None, questions))

    long = pd.concat(FRAME.assign(alt=m, cost=FRAME[f"{m}_cost"]) for m in ("bus", "car")).dropna(
        subset="cost"
    )
    options = {"bus": {"is_bus": 1}, "car": {"label": ["car", 2]}}
    spec |= {"option": "alt", "attributes": {"cost": "cost"}, "options": options}
    assert_is_the_example(read(long, spec))
    marked = long.assign(mode=(long["mode"].replace("2", "car") == long["alt"]) * 1)
    assert_is_the_example(read(marked, spec))
    assert_is_the_example(
        read(answers, spec, people, long[["trip", "alt", "cost"]].drop_duplicates())
    )
    with pytest.raises(ValueError, match="one of two choices"):
        read(marked.assign(mode=marked["mode"] | (marked["id"] == "cy")), spec)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0,bus", "0,car", "row 3, column 'mode': 'car' is a choice that was not on offer"),
        ("0,bus", "0,tram", "row 3, column 'mode': 'tram' is not among"),
        ("Bern,,t1,2.5", "Bern,,t1,2.5o", "row 4, column 'bus_cost': '2.5o' is not a number"),
        ("2.5,4,1,car", "2.5,,1,car", "row 2, column 'car_cost': an empty cell is not a number"),
        ("4000", "4k", "row 6, column 'income': '4k' is not a number"),
        ("000", "\u202f000", "row 2, column 'income': .* is not a number"),
        ("4000", "inf", "row 6, column 'income': 'inf' is too large"),
        ("4000", '"4,000"', "row 6, column 'income': '4,000' is ambiguous"),
        ("4000", '"4,5"', "has a point, in a table with decimal commas"),
        ("cy,", "NA,", "row 6, column 'id': 'NA' is not an identifier"),
        (CLEAN, CLEAN.replace(",", ";").replace("000", ".000"), "'1.000' is ambiguous"),
        ("cy,", ",", "row 6, column 'id': an empty cell is not an identifier"),
        ("4,1,2", "4,2,2", "row 6, column 'has_car'"),
        ("bus_cost", "buscost", "no column 'bus_cost': did you mean 'buscost'"),
        ("trip", "Mode", "two columns named"),
        ("1,bus", "1,bus,more", "same number of cells"),
        (CLEAN, "", "no rows"),
        (CLEAN.partition("\n")[2], "", "no rows"),
    ],
)
def test_faults_name_their_place(saved, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(saved(CLEAN.replace(old, new)))


def test_other_encodings_and_oversized_tables_are_refused(saved, monkeypatch):
    with pytest.raises(ValueError, match="UTF-8"):
        read(saved(CLEAN, "latin-1"))
    monkeypatch.setattr(table_files, "MAX_ROWS", 4)
    with pytest.raises(ValueError, match="more than 4 rows"):
        read(saved(CLEAN))


def test_a_stated_decimal_mark_settles_grouped_digits(saved):
    assert_is_the_example(read(saved(CLEAN.replace("4000", '"4,000"')), SPEC | {"decimal": "."}))
    german = CLEAN.replace(",", ";").replace(".", ",").replace("000", ".000")
    assert_is_the_example(read(saved(german), SPEC | {"decimal": ","}))


def test_a_join_loses_no_row_and_doubles_none():
    people = FRAME[["id", "home town", "income"]]
    with pytest.raises(ValueError, match="row 1, column 'id': 'ann' is in an earlier row"):
        read(FRAME, people=people)
    with pytest.raises(ValueError, match="row 4, column 'id': 'cy' is not in the table of people"):
        read(FRAME, people=people[1:3])


def test_text_stays_text_in_a_spreadsheet_and_reads_back(tmp_path):
    texts = ["=1+1", "@x", "-2", "007", "1E5", "3-4", "'=kept", "plain", "7"]
    table_files.write(pd.DataFrame({"=name": texts, "number": -1.5}), tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines == ["'=name,number", *(f"'{t},-1.5" for t in texts[:7]), "plain,-1.5", "7,-1.5"]
    assert list(table_files.read(tmp_path / "out.csv", "", ["=name"])["=name"].texts()) == texts


def test_a_category_not_seen_before_is_average_and_is_reported():
    learnt = encoding.learn(table_files.read(FRAME, "old", []), ["home town"], [])
    with pytest.warns(UserWarning, match="has not seen 'basel'"):
        contexts = encoding.encode(
            learnt, table_files.read(pd.DataFrame({"Home Town": ["BERN", "Basel"]}), "new", [])
        )
    np.testing.assert_allclose(contexts, [[1], [0.4]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"contxt": []}, "unknown field `contxt`"),
        ({"behaviour": "probit"}, "unknown behaviour 'probit'"),
        ({"behaviour": "nowhere:model"}, "cannot load"),
        ({"behaviour": "posted_price"}, "no attribute 'cost'"),
        ({"parameters": {"price": "shared"}}, "unknown parameter 'price'"),
        ({"parameters": {"cost": "cubic"}}, "cubic"),
        ({"no_answer": ["Bus"]}, "the label 'bus' is given twice"),
        ({"person": None, "individual": True}, "need a person column"),
        ({"derived": {"x": "open('f')"}}, "cannot evaluate"),
        ({"derived": {"x": "cost.real"}}, "cannot evaluate"),
    ],
)
def test_faulty_specs_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        prepare(load_spec(SPEC | change))


def test_random_effects_are_the_default_with_a_person_column():
    def individual(**change):
        return prepare(load_spec(SPEC | change))[0].individual

    assert individual(lapse=True) == ("cost", "is_bus")
    assert (
        individual(parameters={"is_bus": "shared"})
        == individual(parameters={"is_bus": 0})
        == ("cost",)
    )
    assert individual(person=None) == individual(individual=False) == ()


def test_expressions_follow_arithmetic():
    values = {"a": np.array([4.0, 9.0]), "b": 2.0}
    assert expressions.evaluate("-60 * sqrt(a) / b ** 2 + 1", values).tolist() == [-29, -44]


def test_a_design_may_draw_on_every_table_and_the_answers_own_comes_first():
    spec, costs = (
        SPEC | {"question": "trip"},
        FRAME[["trip", "bus_cost", "car_cost"]].drop_duplicates(),
    )
    assert_is_the_example(
        read(FRAME.drop(columns="car_cost"), spec, None, costs.assign(bus_cost=9))
    )


def test_new_categories_never_take_a_study_past_its_limits():
    def people(first, count):
        codes = [f"c{number}" for number in range(first, first + count)] * 3
        return table_files.read(pd.DataFrame(dict.fromkeys("abc", codes)), "people", "abc")

    wider, added = encoding.widen(encoding.learn(people(0, 150), "abc", ()), people(150, 100))
    assert [one.width for one in wider] == [199, 152, 149]
    assert added == [149] * 50 + [298] * 3


def test_an_outlier_does_not_erase_a_covariate():
    table = table_files.read(
        pd.DataFrame({"income": [*range(1000, 1100), 999999999]}), "people", []
    )
    with pytest.warns(UserWarning, match="far from the values fitted"):
        scores = encoding.encode(encoding.learn(table, ["income"], []), table)
    assert scores[:-1].std() > 0.6


def test_lotteries_may_be_ragged_but_not_incomplete():
    risky = {"outcomes": ["a", "b", "c"], "probabilities": ["p", "q"]}
    spec = {"behaviour": "power_utility", "options": {"safe": {"outcomes": 3}, "risky": risky}}
    rows = pd.DataFrame({"a": 9, "b": [None], "c": -1, "p": 0.25, "q": None, "answer": "safe"})
    assert read(rows, spec).designs.tolist() == [[3, 1, 0, 0, 0, 0, 9, 0.25, 0, 0, -1, 0.75, 1, 1]]
    with pytest.raises(ValueError, match="column 'p': an empty cell is not a number"):
        read(rows.assign(p=None), spec)


SHARP = iidlp.with_lapse(iidlp.posted_price).fix(sharpness=1)


@iidlp.behaviour(level=iidlp.real)
def duration(design, *, level):
    return distrax.Transformed(distrax.Normal(level, 1.0), distrax.Lambda(jnp.exp))


def test_behaviours_of_one_s_own_keep_their_order_and_their_support():
    spec = {"behaviour": f"{__name__}:SHARP", "design": "x", "options": {"buy": 1, "decline": -1}}
    rows = pd.DataFrame({"x": 5, "answer": [1, -1]})
    assert read(rows, spec).answers.tolist() == [1, 0]
    with pytest.raises(ValueError, match="row 1, column 'answer': '-1' is not an answer"):
        read(rows, {"behaviour": duration, "design": "x"})
