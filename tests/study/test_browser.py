"""The pages in a real headless browser."""

import contextlib
import datetime
import functools
import http.server
import re
import shutil
import socket
import threading
from pathlib import Path

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from iidlp.study import Study
from iidlp.study.serve import app
from iidlp.study.serve.fieldwork import Fieldwork
from tests.study.serving import MARKUP, SECRET, reworded

ROOT = Path(__file__).parent.parent.parent
JSPSYCH = ROOT / "build" / "jspsych" / "node_modules"
BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
PHONE, DESKTOP = {"width": 360, "height": 700}, {"width": 1200, "height": 800}

pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium or Chrome on the path")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def page(browser):
    """A page that may have no error, open no dialog and load nothing from another machine."""
    with contextlib.closing(browser.new_context(viewport=DESKTOP)) as context:
        context.set_default_timeout(60_000)
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        context.route(
            re.compile(r"^https?://(?!127\.0\.0\.1:)"),
            lambda one: (faults.append(one), one.abort()),
        )
        yield page
    assert not faults


@pytest.fixture
def serve(new_study):
    stack = contextlib.ExitStack()

    def serve(kind, origins=(), **survey):
        live = Study(new_study(kind))
        fieldwork = Fieldwork(live.path, spec=reworded(live.path, **survey))
        routes = app.build(fieldwork, None, SECRET, origins=origins)
        server = uvicorn.Server(uvicorn.Config(routes, log_level="warning", ws="none"))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return live, f"http://127.0.0.1:{listener.getsockname()[1]}"

    with stack:
        yield serve


@pytest.fixture
def other_site(tmp_path):
    """The address of a folder, on another origin."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def at_question(page, number):
    expect(page.locator(".progress")).to_contain_text(f"Question {number} of")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return page.locator(".option").all_inner_texts()


def choose(page, text):
    page.locator(".option", has_text=text).first.click()
    page.get_by_role("button", name="Next").click()


def test_a_conjoint_study_by_keyboard_with_a_reload_and_the_back_button(page, serve, browser):
    live, url = serve("conjoint")
    page.goto(link := f"{url}/?PROLIFIC_PID=5f3a&STUDY_ID=1")
    expect(page.locator("h1")).to_have_text(f"Cameras {MARKUP}")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_label("How old are you?")).to_be_visible()
    for key in ("Tab", "4", "1", "Tab", "Space", "Enter"):
        page.keyboard.press(key)
    chosen = []
    for number in (1, 2, 3, 4):
        options = at_question(page, number)
        if number == 2:
            page.reload()
        elif number == 3:
            page.goto(f"{url}/openapi.json")
            page.go_back()
        assert at_question(page, number) == options
        for key in ("Tab", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        chosen.append(options[1])
    expect(page.locator("#code")).to_have_text("C0DE")
    export = live.export()
    for text, (_, row) in zip(chosen, export.iterrows(), strict=True):
        assert all(
            str(row[f"{name}_{row['answer']}"]) in text for name in ("brand", "zoom", "price")
        )
    assert export[["person", "age", "use", "position"]].drop_duplicates().values.tolist() == [
        ["5f3a", 41, "family", 2]
    ]
    assert (export["seconds"] > 0).all()
    with contextlib.closing(browser.new_page()) as stranger:
        stranger.goto(link)
        stranger.get_by_role("button", name="Start").click()
        expect(stranger.locator("main")).to_contain_text("has already begun")
        headers = {"Authorization": f"Bearer {SECRET}"}
        invited = page.request.post(
            f"{url}/api/researcher/links", data={"person": "b"}, headers=headers
        )
        stranger.goto(f"{url}/?age=30#token={invited.json()['token']}")
        stranger.get_by_role("button", name="Start").click()
        choose(stranger, "Travel")
        at_question(stranger, 1)
    assert live.export().iloc[-1][["person", "age", "use"]].tolist() == ["b", 30, "travel"]


def test_a_discounting_study_on_a_phone_ends_in_a_redirect(page, serve, other_site):
    live, url = serve("discounting", redirect=other_site + "/?cc={code}")
    page.set_viewport_size(PHONE)
    page.goto(url)
    page.get_by_role("button", name="Start").click()
    texts = []
    for number in (1, 2, 3):
        texts.append(" ".join(at_question(page, number)))
        if number == 2:  # The answer is sent again once the connection is back.
            page.context.set_offline(True)
        choose(page, "week")
        if number == 2:
            expect(page.locator("#notice")).to_contain_text("connection was lost")
            page.context.set_offline(False)
    page.wait_for_url(f"{other_site}/*")
    assert page.url.endswith(f"?cc={live.respondents()['code'][0]}")
    for text, (_, row) in zip(texts, live.export().iterrows(), strict=True):
        day = datetime.date.today() + datetime.timedelta(weeks=row["weeks"])
        assert f"£{row['sooner']} today" in " ".join(text.split())
        assert f"{day:%B} {day.day}, {day.year}" in text
        assert row["answer"] == "later"


def test_a_lottery_study_and_the_researcher_s_page(page, serve):
    live, url = serve("lottery")
    page.set_viewport_size(PHONE)
    page.goto(f"{url}/?participant={MARKUP}")
    page.get_by_role("button", name="Start").click()
    for number in (1, 2, 3):
        assert "30% chance 100 € 70% chance 0 €" in " ".join(
            " ".join(at_question(page, number)).split()
        )
        bar = page.locator(".option", has_text="30%").locator(".chances > *").all()
        won, lost = (part.bounding_box()["width"] for part in bar)
        assert won / (won + lost) == pytest.approx(0.3, abs=0.01)
        choose(page, "For certain")
    expect(page.locator("#code")).to_be_visible()

    page.goto(f"{url}/researcher")
    page.get_by_label("Secret").fill(SECRET)
    page.keyboard.press("Enter")
    expect(page.locator("#counts")).to_contain_text("1finished")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert Path(download.value.path()).read_text("utf-8").count(",sure,") == 1 + 3
    page.locator("tr", has_text=MARKUP).get_by_role("button", name="Exclude").click()
    expect(page.locator("#counts")).to_contain_text("1excluded")
    assert live.export().empty


def test_a_follow_up_bid_depends_on_the_first_reply(page, serve):
    live, url = serve("bids")
    page.goto(url)
    page.get_by_role("button", name="Start").click()
    for amount, reply in {10: "Yes", 20: "No"}.items():
        expect(page.locator("h1")).to_have_text(f"Would you pay {amount}?")
        page.reload()
        expect(page.locator("h1")).to_have_text(f"Would you pay {amount}?")
        choose(page, reply)
    expect(page.locator("#code")).to_be_visible()
    assert live.export()["answer"].tolist() == ["yn"]


@pytest.mark.skipif(not JSPSYCH.exists(), reason="needs jsPsych, which .ci/run installs")
def test_the_guide_s_jspsych_example(page, serve, other_site, tmp_path):
    live, url = serve("discounting", origins=[other_site])
    (html,) = re.findall(
        r"```html\n(.*?)```", (ROOT / "docs/serving.md").read_text("utf-8"), re.DOTALL
    )
    (tmp_path / "index.html").write_text(html.replace("http://127.0.0.1:8000", url), "utf-8")
    (tmp_path / "node_modules").symlink_to(JSPSYCH)
    page.goto(f"{other_site}/?PROLIFIC_PID=5f3a")
    for number in (1, 2, 3):
        expect(page.locator("body")).to_contain_text(f"{number} of 3")
        page.get_by_role("button", name="today").click()
    expect(page.locator("body")).to_contain_text("Thank you")
    assert live.export()[["person", "answer"]].values.tolist() == [["5f3a", "now"]] * 3
