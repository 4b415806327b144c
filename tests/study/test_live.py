import concurrent.futures
import contextlib
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from iidlp import study
from iidlp.cli.main import main
from iidlp.study import Study

STORED = Path(__file__).parent / "format1"
WRITER = """
import sys
from iidlp.cli.main import main
from iidlp.study import Study
from iidlp.study.live import recording

live, first, hang = Study(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
record = recording.record

def stall(connection, *rest):
    connection.execute("PRAGMA cache_size = 0")  # so that uncommitted pages reach the file
    record(connection, *rest)
    connection.execute("UPDATE asks SET cells = zeroblob(50000)")
    print("stalled", flush=True)
    input()

print("ready", flush=True)
input()
for place, ask in enumerate(live.export()["ask"][first - 1 : first + 39]):
    if hang and place == 5:
        recording.record = stall
    print(live.record({"ask": ask, "choice": "now"}).new, flush=True)
"""


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    study.write_example(folder := tmp_path_factory.mktemp("example"))
    tables = {name: folder / f"{name}.csv" for name in ("people", "questions")}
    Study.create(folder / "study.db", spec=folder / "spec.toml", **tables).propose(count=2)
    return folder


@pytest.fixture
def live(example, tmp_path):
    """A study of 30 people with 60 open questions."""
    return Study(shutil.copy(example / "study.db", tmp_path))


def answered(live):
    """Each answer by its ask's place from 1."""
    return live.export()["choice"].dropna().rename(lambda place: place + 1).to_dict()


def id_of(live, place):
    return live.export()["ask"].get(place - 1, "ask-bbbbbbbbbbbb")


def test_late_missing_and_repeated_answers(live):
    replies = study.respond(live.export())
    assert live.record(
        replies[:10].assign(choice=replies["choice"][:10].where(replies.index[:10] > 1))
    ) == (8, 0, 0, 2)
    live.propose(refit=False)
    assert live.record(pd.concat([replies[5:15], replies[14:15]]).drop(columns="ask")) == (
        5,
        6,
        0,
        0,
    )
    assert answered(live) == dict(zip(range(3, 16), replies["choice"][2:15], strict=True))
    assert (
        live.status().items() >= {"periods": 2, "asked": 90, "answered": 13, "pending": 77}.items()
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"ask": 1, "choice": "later"}, "row 1, column 'choice': 'later' differs from an earlier"),
        ({"ask": 2, "choice": "soon"}, "row 1, column 'choice': 'soon' is not among"),
        ({"ask": 99, "choice": "now"}, "row 1, column 'ask': 'ask-b+' was not asked"),
        (
            {"ask": 3, "choice": "now"},
            "row 1, column 'person': 'p61' is not the person of that ask",
        ),
    ],
)
def test_a_faulty_table_records_nothing(live, row, message):
    rows = pd.DataFrame([{"ask": 1, "choice": "now"}, row]).assign(person="p61")
    with pytest.raises(ValueError, match=message):
        live.record(rows.assign(ask=[id_of(live, place) for place in rows["ask"]]))
    assert not answered(live)


def test_a_replaced_answer_counts_once_and_is_kept(live):
    live.record({"ask": id_of(live, 1), "choice": "now"})
    assert live.record({"ask": id_of(live, 1), "choice": "Later"}, replace=True).replaced == 1
    assert answered(live) == {1: "later"}
    with contextlib.closing(sqlite3.connect(live.path)) as connection:
        assert connection.execute("SELECT answer FROM answers").fetchall() == [(0,), (1,)]


def test_questions_follow_a_newcomer_s_answers_and_never_repeat(live):
    rates = {}
    for choice in ("now", "later"):
        asks = []
        while asked := live.ask({"person": choice, "age": 40, "income": None, "job": "student"}):
            live.record(asked | {"choice": choice})
            asks.append(asked)
        assert len({asked["question"] for asked in asks}) == len(asks) == 30
        rates[choice] = [(a["amount_later"] / a["amount_now"] - 1) / a["days"] for a in asks]
    assert np.median(rates["now"][1:5]) > 5 * np.median(rates["later"][1:5])
    estimates = live.estimates().set_index("person")
    assert estimates["rate_lower"]["now"] > 10 * estimates["rate_upper"]["later"]
    assert live.propose(pd.DataFrame({"person": ["now"]}), refit=False).empty
    assert len(live.propose(pd.DataFrame({"person": ["now"]}), refit=False, repeat=True)) == 1


@pytest.mark.parametrize("rule", ["random", "population"])
def test_candidates_may_differ_by_person(live, rule):
    own = pd.DataFrame({"person": ["p61", "p61", "p61", "p62"], "question": ["a", "b", "c", "a"]})
    own = own.assign(amount_now=[10, 20, 30, 40], amount_later=50, days=30, wording="Which?")
    people = pd.DataFrame({"person": ["p61", "p62", "p63"]})
    asked = live.propose(people, own, count=2, rule=rule)
    assert asked["person"].tolist() == ["p61", "p61", "p62"]
    assert len(asked.merge(own).drop_duplicates(["person", "question"])) == 3
    assert live.export()["rule"].tolist() == ["adaptive"] * 60 + [rule] * 3


@pytest.mark.filterwarnings("error::iidlp.SamplingWarning")
def test_a_reopened_study_goes_on_as_an_uninterrupted_one(live, tmp_path):
    other = shutil.copy(live.path, tmp_path / "other.db")
    for _ in range(2):
        live.record(study.respond(live.export())[::2])
        Study(other).record(study.respond(Study(other).export())[::2])
        pd.testing.assert_frame_equal(live.propose(), Study(other).propose())
    log = live.export()
    pd.testing.assert_series_equal(log["score"], Study(other).export()["score"], check_exact=True)
    assert log["fit"].tolist() == [1] * 60 + [2] * 30 + [3] * 30


def test_two_proposers_never_give_anyone_a_question_twice(live):
    person = pd.DataFrame({"person": ["p61"]})
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        asks = pool.map(lambda _: Study(live.path).propose(person, refit=False), range(12))
    assert pd.concat(asks)["question"].nunique() == 12


def test_ask_gives_the_open_question_until_it_is_answered_or_skipped(live):
    newcomer = {"person": "new", "age": 30, "income": 52000, "job": "student"}
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: Study(live.path).ask(newcomer), range(8))
    assert others == [first] * 7
    assert live.record(first).blank == 1
    assert live.ask("new") == first
    assert live.status()["asked"] == 61
    live.skip(first["ask"])
    second = live.ask("new")
    assert second["question"] != first["question"]
    assert live.status()["pending"] == 61
    assert live.record(first | {"choice": "now"}).new == 1
    assert live.ask("new") == second
    assert live.ask("p61")["ask"] == id_of(live, 1)
    with pytest.raises(ValueError, match="was not asked"):
        live.skip(1)


def start_writers(live, *arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, live.path, *a], **pipes) for a in arguments
    ]
    assert all(writer.stdout.readline() == "ready\n" for writer in writers)
    for writer in writers:
        print(file=writer.stdin, flush=True)
    return writers


def test_two_writers_lose_nothing_and_count_nothing_twice(live):
    outputs = [writer.communicate()[0].split() for writer in start_writers(live, ["1"], ["11"])]
    assert [len(output) for output in outputs] == [40, 40]
    assert sum(output.count("1") for output in outputs) == 50
    assert list(answered(live)) == list(range(1, 51))


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_writer_killed_mid_record_loses_no_acknowledged_answer(live):
    before, size = live.export()[["ask", "amount_now"]], live.path.stat().st_size
    with start_writers(live, ["1", "hang"])[0] as writer:
        assert [writer.stdout.readline() for _ in range(6)] == ["1\n"] * 5 + ["stalled\n"]
        writer.send_signal(signal.SIGKILL)
    assert live.path.stat().st_size > size  # The file is half written.
    assert list(answered(Study(live.path))) == [1, 2, 3, 4, 5]
    pd.testing.assert_frame_equal(live.export()[["ask", "amount_now"]], before)
    assert live.record({"ask": id_of(live, 6), "choice": "later"}).new == 1


def test_files_that_are_no_study_are_refused_and_left_alone(live, example, tmp_path):
    content, tables = (
        live.path.read_bytes(),
        {n: example / f"{n}.csv" for n in ("people", "questions")},
    )
    for name, kept in {"whole": content, "cut": content[:9000], "text": b"a,b\n" * 99}.items():
        (path := tmp_path / name).write_bytes(kept)
        with pytest.raises(ValueError, match=r"exists already|cannot use"):
            Study.create(path, spec=example / "spec.toml", **tables)
        if name != "whole":
            with pytest.raises(ValueError, match="cannot use the study"):
                Study(path)
        assert path.read_bytes() == kept
    with contextlib.closing(sqlite3.connect(live.path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(ValueError, match="needs a newer iidlp"):
        Study(live.path)


def test_a_study_of_format_1_opens_whole_and_goes_on(tmp_path):
    live = Study(shutil.copy(STORED / "study.db", tmp_path))
    log = pd.read_csv(STORED / "export.csv")
    pd.testing.assert_frame_equal(live.export(), log, check_dtype=False)
    assert live.record(study.respond(log)) == (2, 6, 0, 0)
    asked = live.ask("p61")
    assert asked["question"] not in set(log.query("person == 'p61'")["question"])
    with pytest.raises(ValueError, match="was not asked"):
        live.record({"ask": 9, "choice": "now"})
    assert live.record(pd.DataFrame({"ask": [1, asked["ask"]], "choice": "now"})) == (1, 1, 0, 0)
    now = Study(live.path).export()
    now.to_parquet(tmp_path / "export.parquet")
    assert now["ask"].tolist() == [*"12345678", asked["ask"]]
    kept = log.columns.drop(["ask", "choice", "answered_at"])
    pd.testing.assert_frame_equal(now[kept][:8], log[kept], check_dtype=False)


def test_a_study_of_format_1_is_changed_only_by_a_write_that_succeeds(tmp_path):
    live = Study(shutil.copy(STORED / "study.db", tmp_path))
    assert live.status().items() >= {"asked": 8, "answered": 6, "pending": 2}.items()
    assert live.ask("p64")["ask"] == 7
    assert len(live.export()) == 8
    with pytest.raises(ValueError, match="is not what was shown, 17"):
        live.record({"ask": 7, "amount_now": 1700, "choice": "now"})
    assert live.path.read_bytes() == (STORED / "study.db").read_bytes()
    twin = Study(shutil.copy(live.path, tmp_path / "twin.db"))
    assert live.ask("p61") == twin.ask("p61")


def test_a_design_that_format_1_stored_under_two_names_is_one_question(tmp_path):
    path = shutil.copy(STORED / "study.db", tmp_path)
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DELETE FROM questions WHERE question NOT IN ('q12', 'q7', 'q1')")
        connection.execute(
            "INSERT INTO questions SELECT person, question || 'b', identity || 'b', design, cells "
            "FROM questions"
        )
    asked = Study(path).propose(pd.DataFrame({"person": ["p61"]}), count=6, refit=False)
    assert asked["question"].tolist() == ["q1"]


@pytest.mark.parametrize("name", ["sampling", "newton"])
def test_a_model_of_format_1_predicts_what_it_did(name):
    stored = pd.read_csv(STORED / f"{name}.csv")
    people = stored[["person", "age", "income", "job"]]
    now = study.load_model(STORED / f"{name}.npz").predict(people)
    np.testing.assert_allclose(now["sharpness"], stored["sharpness"], rtol=1e-4)
    np.testing.assert_allclose(now["rate"], stored["rate"], rtol=0.2)  # with fresh deviations


def test_no_command_writes_over_its_own_inputs(live, capsys):
    content = live.path.read_bytes()
    for command in ("propose", "export"):
        assert main(["study", command, str(live.path), f"--out={live.path}", "--overwrite"]) == 1
        assert "another of this command's files" in capsys.readouterr().err
    assert live.path.read_bytes() == content


def test_a_study_outgrows_a_pilot_of_young_strangers(tmp_path):
    """The pilot has no person column and a narrow range of ages."""
    random = np.random.default_rng(0)

    def bought(rows):
        valuation = 20 * np.exp(0.02 * (rows["age"] - 20))
        return np.where(
            valuation - rows["price"] > random.logistic(0, 2, len(rows)), "buy", "decline"
        )

    spec = {"behaviour": "posted_price", "design": "price", "options": ["buy", "decline"]}
    spec |= {"context": ["age"], "parameters": {"sharpness": "shared"}}
    rows = pd.DataFrame({"age": random.uniform(18, 22, 100), "price": random.uniform(5, 35, 100)})
    pilot = study.fit(spec, rows.assign(answer=bought(rows)), held_out=0).model
    people = pd.DataFrame({"person": range(40), "age": np.linspace(20, 70, 40)})
    with pytest.warns(UserWarning, match="far from the values fitted"):
        live = Study.create(
            tmp_path / "s.db",
            pilot=pilot,
            people=people,
            questions=pd.DataFrame({"price": np.geomspace(10, 90, 12)}),
        )
    with pytest.warns(UserWarning, match="far from the values fitted"):
        live.propose(count=10, rule="random")
    log = live.export()
    live.record(log.assign(answer=bought(log)))
    assert live.refit().model.individual == ("valuation",)
    found = live.model.predict(pd.DataFrame({"age": [40, 65]}))["valuation"]
    np.testing.assert_allclose(found, 20 * np.exp([0.4, 0.9]), rtol=0.12)
    assert live.report().estimates.loc[("valuation", "age: per unit"), "lower"] > 0


@pytest.mark.filterwarnings("ignore:.*has not seen")
def test_a_study_learns_a_new_category_and_keeps_what_the_pilot_knew(tmp_path):
    random, worth = np.random.default_rng(0), {"north": 10, "south": 20, "west": 40}

    def answered(rows):
        valuation = rows["region"].map(worth) * np.exp(0.5 * rows["x"])
        bought = valuation - rows["price"] > random.logistic(0, 1, len(rows))
        return rows.assign(answer=np.where(bought, "buy", "decline"))

    spec = {"behaviour": "posted_price", "design": "price", "options": ["buy", "decline"]}
    spec |= {"context": ["region", "x"], "form": "linear", "individual": False}
    spec |= {"parameters": {"sharpness": "shared"}}
    rows = pd.DataFrame({"x": random.uniform(-1, 1, 500), "price": random.uniform(3, 35, 500)})
    pilot = study.fit(spec, answered(rows.assign(region=["north", "south"] * 250)), held_out=0)
    people = pd.DataFrame({"person": range(20), "region": "west", "x": 0.0})
    prices = pd.DataFrame({"price": np.linspace(15, 60, 10)})
    live = Study.create(tmp_path / "s.db", pilot=pilot.model, people=people, questions=prices)
    live.propose(count=10, rule="random")
    live.record(answered(live.export()))
    probes = pd.DataFrame({"region": ["north", "south", "south", "west"], "x": [0, 0, 1, 0]})
    found = live.refit().predict(probes)["valuation"]
    np.testing.assert_allclose(found[:3], pilot.model.predict(probes[:3])["valuation"], rtol=0.015)
    assert found[3] == pytest.approx(40, rel=0.05)
