import concurrent.futures
import contextlib
import io
import json
import sqlite3
import time
import unittest.mock
from pathlib import Path

import httpx2
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from iidlp.cli.main import main
from iidlp.study import Study
from iidlp.study.data.spec import load_spec
from iidlp.study.live.storage import ledger
from iidlp.study.live.storage.shared_file import SharedFile
from iidlp.study.serve import app, guards
from iidlp.study.serve.fieldwork import Fieldwork
from iidlp.study.serve.guards import Limits, Rate
from tests.study import serving
from tests.study.serving import CONTEXT, SECRET

RESEARCHER = {"Authorization": f"Bearer {SECRET}"}


@pytest.fixture
def serve(new_study):
    def serve(kind="conjoint", survey=None, settings=None, **guarded):
        path = new_study(kind)
        fieldwork = Fieldwork(path, spec=serving.reworded(path, **survey or {}), **settings or {})
        client = TestClient(app.build(fieldwork, None, SECRET, **guarded), "http://localhost")
        client.study = Study(path)
        return client

    return serve


def enrol(client, person, context=CONTEXT, **more):
    reply = client.post("/api/respondents", json={"person": person, "context": context, **more})
    assert reply.status_code == 200, reply.text
    return f"/api/respondents/{reply.json()['token']}"


def interview(client, own, choose=lambda options: options[0], **more):
    """Answers to the end, and gives each question and then the ending."""
    seen = []
    while not (question := client.get(f"{own}/question").json())["done"]:
        answer = {"ask": question["ask"], "answer": choose(question["options"])["label"], **more}
        assert client.post(f"{own}/answers", json=answer).json() == {"new": True}
        seen.append(question)
    return seen, question


def test_the_export_holds_what_was_shown_in_which_order_and_how_long(serve):
    client = serve(survey={"redirect": "https://example.org/?cc={code}&id={person}"})
    assert "C0DE" not in client.get("/api/survey").text
    seen, end = interview(client, enrol(client, "a&b"), seconds=2.5)
    assert (end["code"], end["redirect"]) == ("C0DE", "https://example.org/?cc=C0DE&id=a%26b")
    assert [(one["number"], one["total"]) for one in seen] == [(1, 4), (2, 4), (3, 4), (4, 4)]
    export = pd.read_csv(
        io.BytesIO(client.get("/api/researcher/export", headers=RESEARCHER).content)
    )
    for question, (_, row) in zip(seen, export.iterrows(), strict=True):
        *products, none = question["options"]
        assert (none["label"], row["order"]) == (
            "none",
            "|".join(o["label"] for o in question["options"]),
        )
        assert (row["answer"], row["position"], row["seconds"]) == (
            int(products[0]["label"]),
            1,
            2.5,
        )
        for option in products:
            brand, zoom, price = (
                row[f"{name}_{option['label']}"] for name in ("brand", "zoom", "price")
            )
            assert option["text"] == f"Brand: {brand}; Optical zoom: {zoom}×; Price: ${price}0"
    assert export[["age", "use"]].drop_duplicates().values.tolist() == [[30, "travel"]]


def test_options_are_shuffled_evenly_and_stay_put_on_a_reload(serve):
    client, firsts = serve("discounting"), []
    for person in range(60):
        own = enrol(client, person, {})
        question = client.get(f"{own}/question").json()
        assert client.get(f"{own}/question").json() == question
        firsts.append(question["options"][0]["label"])
    assert 12 < firsts.count("now") < 48
    (later,) = (one for one in question["options"] if one["label"] == "later")
    assert later["days"] == 7 * later["values"]["delay"]
    assert later["text"] in ("£50 in 1 week", "£50 in 4 weeks", "£50 in 26 weeks")


def test_an_answer_counts_once_and_only_from_its_own_respondent(serve):
    client = serve()
    own, other = enrol(client, "a"), enrol(client, "b")
    ask = client.get(f"{own}/question").json()["ask"]

    def send(answer, to=own, **more):
        return client.post(f"{to}/answers", json={"ask": ask, "answer": answer, **more}).status_code

    assert [send("1", other), send("1", "/api/respondents/a"), send("7"), send(None)] == [
        404,
        404,
        422,
        422,
    ]
    assert [send(1, order=[1, 1, 2, 3]), send(1, seconds=-1), send(1, more=1)] == [422] * 3
    assert client.study.status()["answered"] == 0
    assert [send(2, order=[3, 2, 1, "none"]), send("2"), send("1"), send("skip")] == [
        200,
        200,
        409,
        409,
    ]
    assert client.study.export()[["answer", "order"]].values.tolist() == [["2", "3|2|1|none"]]
    ask = client.get(f"{own}/question").json()["ask"]
    assert [send("skip"), client.get(f"{own}/question").json()["number"]] == [200, 3]


def test_knowing_an_id_gives_no_token(serve):
    client, nonce = serve(), "n" * 22
    own = enrol(client, "a", nonce=nonce)
    assert enrol(client, "a", nonce=nonce) == own
    client.study.record(client.study.ask({"person": "earlier", **CONTEXT}) | {"answer": 1})
    for body in ({"person": "a"}, {"person": " a ", "nonce": "m" * 22}, {"person": "earlier"}):
        assert client.post("/api/respondents", json=body | {"context": CONTEXT}).status_code == 409
    assert own.rpartition("/")[2].encode() not in Path(client.study.path).read_bytes()

    def link(person):
        reply = client.post("/api/researcher/links", json={"person": person}, headers=RESEARCHER)
        return f"/api/respondents/{reply.json()['token']}"

    ask = client.get(f"{own}/question").json()["ask"]
    assert client.get(f"{link('a')}/question").json()["ask"] == ask
    assert client.get(f"{own}/question").status_code == 404
    assert len(interview(client, link("earlier"))[0]) == 4


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"context": {"age": 30}}, "lacks use"),
        ({"context": CONTEXT | {"age": 300}}, "from 18 to 99"),
        ({"context": CONTEXT | {"age": "nan"}}, "from 18 to 99"),
        ({"context": CONTEXT | {"age": "old"}}, "must be a number"),
        ({"context": CONTEXT | {"use": "Other"}}, "one of Family, Travel"),
        ({"context": CONTEXT | {"more": 1}}, "no covariate"),
        ({"person": "{{%PROLIFIC_PID%}}"}, "placeholder"),
        ({"person": "NA"}, "must be an id"),
        ({"person": "a\nb"}, "must be an id"),
        ({"person": "x" * 201}, "200 characters"),
        ({"person": "\ud800"}, "person"),
    ],
)
def test_a_faulty_enrolment_is_explained_and_stores_nothing(serve, body, message):
    client = serve()
    content = json.dumps({"person": "a", "context": CONTEXT} | body)
    reply = client.post(
        "/api/respondents", content=content, headers={"Content-Type": "application/json"}
    )
    assert (reply.status_code, client.study.status()["people"]) == (422, 0)
    assert message in reply.json()["detail"]


def test_every_route_of_the_researcher_needs_the_secret(serve):
    client = serve()
    paths = client.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths if "researcher" in path for method in paths[path]]
    assert len(routes) == 6
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        assert {client.request(*route, headers=headers).status_code for route in routes} == {401}


def test_other_hosts_and_origins_are_allowed_only_by_name(serve):
    client = serve(origins=[guards.origin_of("https://Lab.example.org:443/")])

    def reply(**headers):
        found = client.get("/api/survey", headers=headers)
        return found.status_code, found.headers.get("access-control-allow-origin")

    assert reply(origin="https://lab.example.org") == (200, "https://lab.example.org")
    assert reply(origin="http://localhost") == (200, None)
    assert [reply(origin=one) for one in ("https://example.org", "null")] == [(403, None)] * 2
    assert reply(host="example.org") == (421, None)
    with pytest.raises(ValueError, match="is not an origin"):
        guards.origin_of("*")


def test_bodies_enrolments_and_rates_have_limits(serve):
    slow = Limits(enrolments=Rate(5, 1e-6), respondent=Rate(2, 1e-6))
    client = serve(limits=slow, settings={"most_respondents": 2})
    first, second = enrol(client, "a"), enrol(client, "b")
    large = b" " * (guards.MOST_BYTES + 1)
    assert [
        client.post("/api/respondents", content=one).status_code for one in (large, iter([large]))
    ] == [413] * 2
    more = {"json": {"person": "c", "context": CONTEXT}}
    assert [client.post("/api/respondents", **more).status_code for _ in range(3)] == [
        403,
        403,
        429,
    ]
    assert [client.get(f"{one}/question").status_code for one in [first] * 3 + [second]] == [
        200,
        200,
        429,
        200,
    ]
    assert (
        serve(settings={"invited_only": True}).post("/api/respondents", **more).status_code == 403
    )


def test_an_interview_ends_once_the_parameters_are_known(serve):
    def patient(options):
        return max(
            options, key=lambda one: one["values"]["amount"] / (1 + 0.1 * one["values"]["delay"])
        )

    lengths = []
    for limit in (100.0, 0.3, 1e-4):
        client = serve(
            "discounting", {"questions": 14, "least_questions": 2, "stop_sd": {"rate": limit}}
        )
        lengths.append(len(interview(client, enrol(client, "a", {}), patient)[0]))
    assert lengths[0] == 2 < lengths[1] < lengths[2] == 14


def test_the_careless_are_flagged_and_can_be_excluded(serve, capsys):
    client = serve("discounting", {"questions": 12})

    def patient(options):
        return next(one for one in options if one["label"] == "later")

    for person in "abc":
        interview(client, enrol(client, person, {}), patient, seconds=4)
    interview(client, enrol(client, "fast", {}), patient, seconds=0.6)
    interview(client, enrol(client, "first", {}), seconds=4)
    client.get(f"{enrol(client, 'gone', {})}/question")
    with contextlib.closing(sqlite3.connect(client.study.path)) as connection, connection:
        for table, column in {"respondents": "enrolled_at", "asks": "asked_at"}.items():
            connection.execute(f"UPDATE {table} SET {column} = '2020-01-01T00:00:00Z'")
    status = client.get("/api/researcher/status", headers=RESEARCHER).json()
    assert status["respondents"] == {"finished": 5, "active": 0, "dropped out": 1}
    assert status["dropped_after"] == {"0": 1}
    flags = {
        one["person"]: one["flags"]
        for one in client.get("/api/researcher/respondents", headers=RESEARCHER).json()
    }
    assert "same place" in flags.pop("first")
    assert flags == dict.fromkeys(["a", "b", "c", "gone"], "") | {"fast": "fast"}

    def exclude(*people):
        return client.post(
            "/api/researcher/exclusions", json={"people": people}, headers=RESEARCHER
        )

    assert (exclude("a", "nobody").status_code, client.study.status()["excluded"]) == (404, 0)
    assert exclude("fast", "first").status_code == 200
    assert set(client.study.export()["person"]) == {"a", "b", "c", "gone"}
    assert client.study.export(excluded=True)["excluded_from_fits"].sum() == 24
    given = {"spec": serving.DISCOUNTING, "answers": client.study.export(excluded=True)[-30:]}
    with unittest.mock.patch("iidlp.study.live.fits.Fits.refit"):
        merged = Study.create(client.study.path.with_name("merged.db"), **given)
    assert set(merged.export()["person"]) == {"c"}
    assert main(["study", "exclude", str(client.study.path), "--person=fast", "--undo"]) == 0
    assert client.study.export().groupby("person").size()["fast"] == 12


def test_an_exclusion_puts_the_fit_out_of_date(new_study, monkeypatch):
    live, fitted = Study(new_study("discounting")), []
    for person in "aab":
        live.record(live.ask(person) | {"answer": "now"})

    def refit(key, first, is_pilot, roster, asks, effort):
        fitted.append((list(roster), len(asks)))
        return first

    monkeypatch.setattr("iidlp.study.live.refitting.refit", refit)
    for change in ([], [], ["a"], ["a"], ["b"]):
        live.exclude(change)
        live.refit()
    assert (fitted, live.status()["answers_in_fit"]) == ([(["a", "b"], 3), (["b"], 1)], 0)


def test_a_new_wording_lasts_but_a_new_model_is_refused(new_study):
    path, spec = new_study(), serving.CONJOINT
    attributes = spec["attributes"] | {"zoom": {"levels": [3, 10], "texts": ["Near", "Far"]}}
    Fieldwork(path, spec=load_spec(spec | {"attributes": attributes, "survey": {"questions": 7}}))
    client = TestClient(app.build(Fieldwork(path), None, SECRET), "http://localhost")
    question = client.get(f"{enrol(client, 'a')}/question").json()
    assert (question["total"], question["options"][0]["lines"][1]["text"] in ("Near", "Far")) == (
        7,
        True,
    )
    with pytest.raises(ValueError, match="in attributes: only wording"):
        Fieldwork(path, spec=load_spec(spec | {"attributes": attributes | {"zoom": [3, 12]}}))


def test_what_the_server_records_takes_the_place_of_no_column_of_the_user_s(tmp_path):
    spec = serving.DISCOUNTING | {"context": ["position"], "survey": {"questions": 1}}
    people = pd.DataFrame({"person": list("abcd"), "position": ["Clerk", "Manager"] * 2})
    questions = serving.DELAYS.assign(seconds="ten")
    live = Study.create(
        tmp_path / "s.db", spec=spec, people=people, questions=questions, rule="random"
    )
    client = TestClient(app.build(Fieldwork(live.path), None, SECRET), "http://localhost")
    interview(client, enrol(client, "b", {}), seconds=2)
    columns = ["position", "position_of_answer", "seconds", "seconds_of_answer"]
    assert live.export()[columns].values.tolist() == [["manager", 1, "ten", 2]]


def test_threads_that_share_a_commit_fail_alone(new_study):
    file = SharedFile(new_study("discounting"))

    def enrolled(number):
        with contextlib.suppress(KeyError), file.writing() as connection:
            ledger.enrol(connection, {str(number): "{}"})
            if number % 3:
                raise KeyError
        with Study(file.path)._file.reading() as connection:
            return bool(ledger.people(connection, [str(number)]))

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        assert list(pool.map(enrolled, range(200))) == [not number % 3 for number in range(200)]


def test_one_command_serves_refits_and_survives_a_kill(tmp_path):
    spec = serving.DISCOUNTING | {
        "inference": "newton",
        "individual": False,
        "survey": {"questions": 10},
    }
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    serving.DELAYS.to_csv(tmp_path / "questions.csv", index=False)
    flags = "--port=0", f"--spec={tmp_path}/spec.json"
    path, listed = tmp_path / "study.db", f"--questions={tmp_path}/questions.csv"

    def chooser(rate):
        return lambda options: max(
            options, key=lambda o: o["values"]["amount"] / (1 + rate * o["values"]["delay"])
        )

    Study.create(path, spec=spec, questions=serving.DELAYS, rule="random")
    with serving.process(path, *flags, listed) as (_, url), httpx2.Client(base_url=url) as client:
        assert url.startswith("http://127.0.0.1:")
        for person in range(12):
            interview(client, enrol(client, person, {}), chooser([0.02, 0.05, 0.12][person % 3]))
        deadline = time.monotonic() + 900
        while not (status := client.get("/api/researcher/status", headers=RESEARCHER).json())[
            "health"
        ]["tables"]:
            assert time.monotonic() < deadline, status
            assert not status["health"]["problem"]
            time.sleep(0.5)
        assert 0.02 < status["health"]["tables"]["Parameters"][0]["estimate"] < 0.12
        own = enrol(client, "last", {})
        first = client.get(f"{own}/question").json()
        client.post(
            f"{own}/answers", json={"ask": first["ask"], "answer": "now"}
        ).raise_for_status()
        second = client.get(f"{own}/question").json()
    export = Study(path).export().set_index("ask")
    assert (export["answer"][first["ask"]], export["fit"][first["ask"]] > 1) == ("now", True)
    with (
        serving.process(path, *flags, "--norefit") as (_, url),
        httpx2.Client(base_url=url) as client,
    ):
        assert client.get(f"{own}/question").json() == second
        assert len(interview(client, own)[0]) == 9
