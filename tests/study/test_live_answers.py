"""An answer belongs to the question as it was shown, and nothing that came with it is lost."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest

from iidlp.cli.main import main
from iidlp.study import Study
from iidlp.study.data.tables import table_files
from iidlp.study.live import refitting
from iidlp.study.live.storage import cells

SPEC = {"behaviour": "posted_price", "design": "price", "options": ["buy", "decline"]}
SPEC |= {"person": "person", "question": "question", "context": ["age"], "no_answer": ["pass"]}
PEOPLE = pd.DataFrame({"person": ["ann", "bo"], "age": [30, 50]})
QUESTIONS = pd.DataFrame({"question": list("abcd"), "price": [5, 100 / 3, 1234.5, 20]})

LOGIT = {"behaviour": "multinomial_logit", "person": "person", "question": "question"}
LONG = LOGIT | {"option": "mode", "answer": "chosen", "options": ["bus", "car"]}
LONG |= {"attributes": {"time": "time"}}
TRIPS = pd.DataFrame(
    {"question": list("aabbcc"), "mode": ["bus", "car"] * 3, "time": [30, 20, 45, 15, 10, 25]}
).assign(picture=["b.png", "c.png"] * 3, caption=np.repeat(["To work", "Home", "Out"], 2))


def create(path, **changes):
    given = {"spec": SPEC, "people": PEOPLE, "questions": QUESTIONS, "rule": "random"}
    return Study.create(path, **given | changes)


@pytest.fixture
def live(tmp_path):
    return create(tmp_path / "live.db")


@pytest.fixture
def fitted(monkeypatch):
    """Notes the answers of each refit, which then costs nothing: it leaves the first fit."""
    seen = []

    def refit(key, first, is_pilot, roster, asks, effort):
        seen.append(sorted((ask.person, ask.question) for ask in asks))
        return first

    monkeypatch.setattr(refitting, "refit", refit)
    return seen


@pytest.mark.parametrize("factor", [1, 100])
def test_another_study_s_file_is_refused(live, tmp_path, factor):
    other = create(tmp_path / "other.db", questions=QUESTIONS.eval(f"price = price * {factor}"))
    own, theirs = (one.propose(count=4).assign(answer="buy") for one in (live, other))
    assert own["question"].equals(theirs["question"])
    for table in (theirs, theirs[["ask", "answer"]]):
        with pytest.raises(ValueError, match="was not asked in this study"):
            live.record(table)
    if factor > 1:
        with pytest.raises(ValueError, match=r"column 'price'.* is not what was shown"):
            live.record(theirs.drop(columns="ask"))
    assert live.record(own[["ask", "answer"]].assign(ask=own["ask"].str.upper())).new == 8
    assert own["ask"].str.fullmatch("[a-z]+-[a-z]+").all()


def test_copies_share_only_the_asks_that_they_agree_on(live, tmp_path):
    early = live.ask("ann") | {"answer": "buy"}
    copy = Study(shutil.copy(live.path, tmp_path / "copy.db"))
    live.propose(PEOPLE[1:], QUESTIONS[:1])
    late = copy.propose(PEOPLE[1:], QUESTIONS[:1].assign(price=6))
    assert live.record(early).new == copy.record(early).new == 1
    with pytest.raises(ValueError, match="was not asked in this study"):
        live.record(late[["ask"]].assign(answer="buy"))


@pytest.mark.parametrize(
    ("shown", "same", "edited"),
    [
        (37, ["37.00", "37,0", "$37.00", "3.70E+01"], ["3700", "37.01", "38", "-37", "0", "x"]),
        (100 / 3, ["33.33333333", "33,33", "33.333332"], ["33", "33.3", "33.34"]),
        (1234.5, ["1,234.50", "1.234,50 €", "1 234,5"], ["1235", "1,234", "12345"]),
        (123456789012, ["1.23457E+11"], ["1.2E+11", "123456789012345"]),
        (0.004, ["0.40%", "4E-3"], ["0.00", "4%", "1e999"]),
        (-5, ["(5.00)", "−5"], ["5"]),
        (1004, ["1,004"], ["1000", "1005"]),
        (10**7, ["10,000,000"], ["10000001"]),
    ],
)
def test_a_spreadsheet_s_numbers_are_told_from_edited_ones(shown, same, edited):
    assert [text for text in same + edited if cells.is_same(text, shown)] == same


def test_an_edited_row_is_refused_and_a_reformatted_one_is_not(live, tmp_path):
    asked, path = live.propose(count=4).assign(answer="buy"), tmp_path / "sheet.csv"
    asked.assign(price=asked["price"] + (asked.index == 2)).to_csv(path, index=False)
    with pytest.raises(ValueError, match=r"row 4, column 'price'.* is not what was shown"):
        live.record(path)
    assert live.status()["answered"] == 0
    asked.to_csv(path, index=False, sep=";", decimal=",", float_format="%.2f")
    assert live.record(path).new == 8


def test_a_row_must_have_on_offer_what_was_on_offer(tmp_path):
    options = {"bus": {"time": "bus"}, "car": {"time": "car", "available": "owns"}}
    questions = pd.DataFrame({"bus": [30], "car": [20], "owns": ["yes"]})
    live = create(tmp_path / "s.db", spec=LOGIT | {"options": options}, questions=questions)
    asked = live.ask("ann") | {"answer": "bus"}
    with pytest.raises(ValueError, match="column 'owns': 'no' is not what was shown"):
        live.record(asked | {"owns": "no"})
    assert live.record(asked | {"owns": "TRUE"}).new == 1


def test_an_open_study_does_not_write_into_a_file_made_anew(live):
    asked = live.ask("ann")
    live.path.unlink()
    new = create(live.path, questions=QUESTIONS.assign(price=[1, 2, 3, 4]))
    for call in (lambda: live.ask("ann"), live.propose, live.export, lambda: live.record(asked)):
        with pytest.raises(ValueError, match="was replaced"):
            call()
    assert new.status()["asked"] == 0


def test_an_open_study_follows_a_restored_copy_s_own_fits(live, tmp_path, monkeypatch):
    asked = live.ask("ann")
    copy, first = Study(shutil.copy(live.path, tmp_path / "copy.db")), live.model
    second = create(tmp_path / "second.db", seed=1).model
    for one, model in ((live, first), (copy, second)):
        monkeypatch.setattr(refitting, "refit", lambda *_, model=model: model)
        one.record(asked | {"answer": "buy"})
        assert one.refit().to_bytes() == model.to_bytes()
    shutil.copy(copy.path, live.path)
    assert live.model.to_bytes() == second.to_bytes() != first.to_bytes()


def test_a_design_under_several_names_is_one_question(tmp_path):
    thrice = pd.concat([QUESTIONS.assign(question=QUESTIONS["question"] + n) for n in "123"])
    live = create(tmp_path / "s.db", questions=thrice)
    asked = pd.concat([live.propose(count=3), live.propose(count=3)])
    assert asked.groupby("person")["price"].apply(sorted).tolist() == [sorted(QUESTIONS.price)] * 2
    assert live.propose(questions=QUESTIONS).empty


def test_a_no_answer_label_moves_ask_on(live):
    asked = live.ask("ann")
    assert live.record(asked | {"answer": "Pass", "seconds": 60}).blank == 1
    assert live.ask("ann")["ask"] != asked["ask"]
    assert live.export()["seconds"][0] == 60


def test_columns_that_came_with_a_question_or_an_answer_are_exported(tmp_path):
    questions = QUESTIONS.assign(caption="Buy it?", score="easy")
    live = create(tmp_path / "s.db", questions=questions)
    asked = live.propose().assign(answer="buy")
    live.record(asked.assign(seconds=[1.5, -2], code=["007", None], score=9, caption=["Buy?", ""]))
    live.record(asked.assign(seconds=99, note="=late"))
    log = live.export()
    expected = {
        "caption": ["Buy it?", "Buy it?"],
        "score_of_question": ["easy", "easy"],
        "seconds": [1.5, -2],
        "code": ["007", np.nan],
        "score_of_answer": [9, 9],
        "caption_of_answer": ["Buy?", np.nan],
        "note": ["=late", "=late"],
    }
    pd.testing.assert_frame_equal(log[list(expected)], pd.DataFrame(expected))
    table_files.write(log, tmp_path / "export.csv")
    assert live.record(tmp_path / "export.csv").duplicates == 2
    pd.testing.assert_frame_equal(live.export(), log)
    live.record(asked[:1].assign(answer="decline", seconds=3), replace=True)
    assert live.export()["seconds"].tolist() == [3, -2]
    live.record(live.ask("ann") | {"answer": "buy", "Seconds ": 7})
    assert live.export()["seconds"].tolist() == [3, -2, 7]


def test_a_row_per_option_keeps_its_columns_and_is_checked(tmp_path, fitted):
    live = create(tmp_path / "s.db", spec=LONG, questions=TRIPS)
    asked = live.propose(PEOPLE[:1], count=3)
    assert len(asked.merge(TRIPS)) == len(asked) == len(TRIPS)
    rows = TRIPS[:4].assign(person="ann", chosen=[0, 1, 1, 0], gaze=[1, 2, 3, 4])
    for edited in (rows.assign(time=7), live.ask("ann") | {"answer": "bus", "car.time": 7}):
        with pytest.raises(ValueError, match="is not what was shown"):
            live.record(edited)
    assert live.record(rows).new == 2
    started = create(tmp_path / "t.db", spec=LONG, questions=TRIPS, answers=rows)
    merged = create(tmp_path / "u.db", spec=LONG, questions=TRIPS, answers=live.export())
    for one in (live, started, merged):
        assert len(one.export().merge(rows)) == 4
    assert started.ask("ann")["question"] == merged.ask("ann")["question"] == "c"


ANSWERS = pd.DataFrame(
    {"person": ["ann"] * 3, "question": list("abc"), "answer": ["buy", "buy", "decline"]}
).assign(seconds=4)
WIDE = pd.DataFrame([{"person": "ann", "a": "buy", "b": "buy", "c": "decline", "seconds": 4}])


@pytest.mark.parametrize(
    ("answers", "spec"),
    [
        pytest.param(ANSWERS, SPEC, id="joined"),
        pytest.param(ANSWERS.merge(PEOPLE).merge(QUESTIONS), SPEC, id="whole"),
        pytest.param(ANSWERS.merge(QUESTIONS).drop(columns="question"), SPEC, id="unnamed"),
        pytest.param(WIDE, SPEC | {"answer": list("abc")}, id="row per person"),
    ],
)
def test_returning_people_keep_their_answers_and_get_other_questions(
    tmp_path, fitted, answers, spec
):
    answers.to_csv(path := tmp_path / "answers.csv", index=False, float_format="%.10g")
    live = create(tmp_path / "s.db", spec=spec, answers=path, people=PEOPLE.assign(mail="a@b.c"))
    assert live.propose(PEOPLE[:1], count=4)["question"].tolist() == ["d"]
    again = create(tmp_path / "t.db", spec=spec, answers=live.export(), people=None, questions=None)
    for log in (live.export()[:3], again.export()):
        assert log[["answer", "seconds", "age", "rule"]].to_numpy().tolist() == [
            [answer, 4, 30, "earlier"] for answer in ANSWERS["answer"]
        ]
        assert "mail" not in log
    assert [len(asks) for asks in fitted] == [3, 3]


def test_answers_without_a_person_are_fitted_and_nobody_is_asked_for_them(tmp_path, fitted):
    rows = pd.DataFrame({"price": [5, 5, 20], "age": 40, "answer": "buy"})
    live = create(tmp_path / "s.db", spec=SPEC | {"person": None}, answers=rows)
    assert len({person for person, _ in fitted[0]}) == 3
    assert live.propose()["person"].tolist() == ["ann", "bo"]


def test_a_returning_person_s_answers_inform_their_estimates(live, tmp_path):
    rows = pd.DataFrame({"person": ["ann", "bo"] * 6, "price": np.arange(6).repeat(2) + 100})
    rows = rows.assign(age=40, answer=["buy", "decline"] * 6)
    started = create(tmp_path / "s.db", spec=None, pilot=live.model, people=None, answers=rows)
    ann, bo = started.estimates()["valuation"]
    assert ann > 105 > 100 > bo
    assert started.status().items() >= {"fit": 1, "answers_in_pilot": 12}.items()


def test_merged_studies_count_each_answer_once(live, tmp_path, fitted):
    live.model.save(pilot := tmp_path / "pilot.npz")
    start, exports = {"spec": None, "pilot": live.model, "answers": ANSWERS}, []
    for person in ("ann", "bo"):
        site = create(tmp_path / f"{person}.db", **start)
        site.record(site.ask(person) | {"answer": "buy"})
        table_files.write(site.export(), path := tmp_path / f"{person}.csv")
        exports.append(path)
    assert not fitted
    flags = [f"--pilot={pilot}", *(f"--answers={path}" for path in [*exports, exports[0]])]
    assert main(["study", "init", str(tmp_path / "both.db"), *flags]) == 0
    both = Study(tmp_path / "both.db")
    counts = {"answered": 5, "answers_in_pilot": 3, "answers_in_fit": 2}
    assert both.status().items() >= counts.items()
    assert [[person for person, _ in asks] for asks in fitted] == [["ann", "bo"]]
    later = {"spec": None, "pilot": create(tmp_path / "later.db", seed=1).model}
    assert create(tmp_path / "on.db", **later, answers=exports).status()["answers_in_pilot"] == 5
    assert create(tmp_path / "new.db", **later, new_answers=exports).status()["answers_in_fit"] == 5
    with pytest.raises(ValueError, match="has another answer"):
        create(tmp_path / "no.db", answers=[both.export(), both.export().assign(answer="buy")])
    assert not (tmp_path / "no.db").exists()
    renamed = both.export().assign(person=lambda log: log["person"] + "2")
    assert create(tmp_path / "two.db", answers=[both.export(), renamed]).status()["answered"] == 10


PLUGIN = """
import iidlp
from iidlp.design import criteria

buying = iidlp.posted_price
rule = iidlp.Method(None, criteria.random_scores)
"""


@pytest.mark.parametrize("own", ["behaviour", "rule"])
def test_a_study_imports_only_what_is_trusted(tmp_path, monkeypatch, capsys, own):
    module = f"own_{own}"
    (tmp_path / f"{module}.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    changes = {"behaviour": {"spec": SPEC | {"behaviour": f"{module}:buying"}}}
    live = create(path := tmp_path / "s.db", **changes.get(own, {"rule": f"{module}:rule"}))
    live.model.save(pilot := tmp_path / "pilot.npz")
    assert live.ask("ann")
    del sys.modules[module]
    assert main(["study", "status", str(path)]) == 0
    assert main(["study", "propose", str(path)]) == 1
    assert f"--trust={module}" in capsys.readouterr().err
    with pytest.raises(ValueError, match="trust"):
        Study(path, trust="other").ask("bo")
    if own == "behaviour":
        with pytest.raises(ValueError, match="trust"):
            Study.create(tmp_path / "t.db", pilot=pilot)
    assert module not in sys.modules
    assert main(["study", "propose", str(path), f"--trust={module}"]) == 0
    assert Study.create(tmp_path / "t.db", pilot=pilot, trust=module).model


@pytest.mark.parametrize("name", ["a b#c%41&é.db", "file:x?mode=memory", ":memory:"])
def test_odd_file_names_are_files(live, tmp_path, monkeypatch, name):
    if sys.platform == "win32" and ":" in name:
        pytest.skip("Windows has no such names")
    monkeypatch.chdir(tmp_path)
    create(name, spec=None, pilot=live.model).ask("ann")
    assert Study(tmp_path / name).status()["asked"] == 1
    assert {path.name for path in tmp_path.iterdir()} == {name, "live.db"}
