"""The page, in headless Chromium."""

import base64
import gzip
import json
import os
import random
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.project import Project
from harness.report.page import LEAST_ROOM, pack
from harness.report.sessions import SessionReader
from tests.support.hostile import hostile_run
from tests.support.made_up_runs import (
    ended,
    log_of,
    made_up_audit,
    made_up_final,
    made_up_records,
    made_up_run,
    save,
)

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)


def page_of(store, run):
    root = store.folder.parents[1]
    (root / ".headwater/probe.yml").touch()
    return Project.open(root).page(run.id)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not installed.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, store, tmp_path):
    """Opens a run's page, and fails the test on any request beyond it, or any error in it."""
    problem, file = [], tmp_path / "report.html"

    def opened(run, fragment="", width=1200):
        file.write_text(page_of(store, run), "utf-8")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(file.as_uri() + fragment)
        tab.wait_for_selector("#list a")
        return tab

    with browser.new_context(offline=True) as context:
        tab = context.new_page()
        tab.on(
            "request", lambda request: request.url.startswith(file.as_uri()) or problem.append(request.url)
        )
        tab.on("pageerror", lambda error: problem.append(error))
        tab.on("console", lambda message: problem.append(message.text))
        yield opened
    assert not problem


def unpacked(text):
    return json.loads(gzip.decompress(base64.b64decode(text)))


def test_a_cell_leads_to_its_sessions_and_a_session_to_its_diff_and_pair(store, visit):
    run = made_up_run(repetitions=5)
    records = made_up_records(run, {"1": 1, "0": 0})
    records[2] = ended(records[2], "turn-cap", "ran out of turns")
    tab = visit(save(store, run, records))
    expect(tab.locator("#list a")).to_have_count(50)
    tab.click("#more")
    expect(tab.locator("#list a")).to_have_count(60)
    tab.locator(".heat tr", has_text="move_document").get_by_role("button", name="9/10").click()
    expect(tab.locator("#list a")).to_have_count(10)
    tab.select_option("[name=outcome]", "fail")
    for _ in range(2):
        tab.locator("#list a").click()
        own, pair = tab.locator("#sides article").first, tab.locator("#sides article").last
        expect(own.locator(".diff .added")).to_be_visible()
        expect(own.locator(".diff .added")).to_have_text("+The new line.")
        expect(own.locator(".evidence")).to_have_text("ran out of turns")
        expect(own.locator(".hook pre")).to_have_text("Read the ruling first.")
        expect(tab.locator("#task")).to_contain_text("Do the task of PROBE-p01.")
        expect(pair).to_contain_text(f"show {records[3].id}")
        assert own.bounding_box()["y"] == pair.bounding_box()["y"]
        tab.get_by_role("button", name="Close").click()
        tab.wait_for_url("**#sessions")


def test_the_first_screen_has_the_answer_the_plot_the_spend_and_a_mark_that_stays(store, visit):
    run = made_up_run()
    tab = visit(save(store, run, made_up_records(run, {"1": 1, "0": 0.25})))
    for part in (".marks", ".sentence", ".forest circle", ".totals"):
        expect(tab.locator(part)).to_be_in_viewport()
    expect(tab.locator(".sentence")).to_contain_text("gain")
    zero, interval = (tab.locator(f".forest .{name}").bounding_box() for name in ("zero", "interval"))
    assert zero["x"] < interval["x"]
    tab.click("nav >> text=Sessions")
    expect(tab.locator(".marks")).to_be_in_viewport()
    expect(tab.locator(".marks")).to_contain_text("REHEARSAL")


def test_hostile_text_stays_text_and_a_narrow_page_never_scrolls_sideways(store, visit):
    tab = visit(hostile_run(store), width=360)
    tab.locator(".heat button").first.click()
    expect(tab.locator("#list a")).to_have_count(10)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
    tab.locator("#list a").first.click()
    for part in ("h1", "#task", ".diff", ".hook", ".said", ".call", "#sides .evidence"):
        expect(tab.locator(part).first).to_contain_text("<script>window.hit=1</script>")
    assert tab.evaluate("[window.hit, document.images.length, document.scripts.length]") == [None, 0, 3]
    assert "\u202e" not in tab.text_content("body")


def test_an_unfinished_final_shows_its_counts_and_no_held_out_text(store, visit):
    run = made_up_final(3)
    records = [ended(record, None, "secret") for record in made_up_records(run)[:-1]]
    tab = visit(save(store, run, records), f"#session-{run.sessions[0]}")
    expect(tab.locator("dialog")).to_contain_text("stay closed until `final` is complete")
    expect(tab.locator(".marks")).to_contain_text("INCOMPLETE")
    expect(tab.locator(".forest circle")).to_have_count(3)
    expect(tab.locator("#answer")).to_contain_text("Held-out set")
    assert not tab.text_content("#details").strip()
    assert "secret" not in f"{unpacked(tab.text_content('#index'))}{tab.content()}"


def test_an_audit_has_one_picture_of_all_its_layers_at_any_width(store, visit):
    names = ["good", "<img src=x onerror=alert(1)>", *(f"layer-{number}" for number in range(48))]
    run = made_up_audit(names, 150, mode="live")
    records = [
        ended(r, None if "good" in run.plan.arm(r.session.arm).layers else "wrong")
        for r in made_up_records(run)
    ]
    tab = visit(save(store, run, records), width=380)
    expect(tab.locator(".layers circle")).to_have_count(100)
    expect(tab.locator(".layers .name").first).to_contain_text("good keep")
    expect(tab.locator(".layers")).to_contain_text(names[1])
    assert tab.evaluate("document.documentElement.scrollWidth") <= 380


def test_the_page_names_its_probes_in_plain_text_so_that_the_seal_removes_it(store):
    run = made_up_run(arms={"0": ()})
    text = page_of(store, save(store, run, made_up_records(run)))
    assert all(probe in text for probe in run.probes)


@pytest.mark.parametrize(
    ("calls", "length", "note"), [(30, 20_000, "characters cut"), (1500, 30, "steps cut")]
)
def test_text_that_does_not_compress_is_cut_to_the_room_and_says_so(store, calls, length, note):
    run, chance = made_up_run(2, 1), random.Random(0)
    noise = [("Bash", {}, chance.randbytes(length).hex()) for _ in range(calls)]
    save(store, run, made_up_records(run), log=log_of(noise, hook="", message="The last word."))
    packed = pack(SessionReader(store, run), store.records(run), room=44_000)
    assert len(packed.details) == 4
    assert len(packed.index) + sum(map(len, packed.details.values())) <= 44_000
    detail = unpacked(packed.details[run.sessions[0]])
    assert note in str(detail["steps"])
    assert detail["steps"][-1][2] == "The last word."
    assert "+The new line." in detail["diff"]


def test_sessions_past_the_room_are_listed_without_their_transcripts(store):
    run = made_up_run()
    save(store, run, made_up_records(run), calls=30)
    packed = pack(SessionReader(store, run), store.records(run), room=5 * LEAST_ROOM)
    assert len(unpacked(packed.index)) == 24
    assert 4 <= len(packed.details) < 24
    assert sum(map(len, packed.details.values())) <= 5 * LEAST_ROOM
