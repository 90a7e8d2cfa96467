"""The page in a real browser, at the sizes of a laptop and a phone."""

import json
import os
import signal
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from brokers import wait_until
from consoles import BROWSER_OPTIONS, DAY, REPORTED, VERSION, api_client, minutes_ago
from playwright.sync_api import expect, sync_playwright

from bitfleet._edge.link.orders import new_order
from bitfleet._edge.link.progress import DeviceProgress

SIZES = {"laptop": {"width": 1366, "height": 768}, "phone": {"width": 360, "height": 740}}
HOSTILE = "../<img src=x onerror=alert(1)>{{7*7}}\"'&" + "W" * 40

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(need):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"), args=BROWSER_OPTIONS)


@pytest.fixture
def visit(browser):
    """Opens a link. The page must raise no error, open no alert, and load nothing from elsewhere."""
    faults, contexts = [], []

    def open_link(link, size="laptop"):
        contexts.append(browser.new_context(viewport=SIZES[size], timezone_id="America/Lima"))
        page, origin = contexts[-1].new_page(), link.partition("/login")[0]
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog))
        page.goto(link)
        return page

    yield open_link
    for context in contexts:
        context.close()
    assert not faults


def go_to(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    page.wait_for_load_state()  # the heading is shown before the scripts that make the buttons work have run
    assert_fits(page)


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url


def test_from_an_empty_fleet_to_an_alarm_a_label_and_an_export_on_a_phone(serve, visit):
    console = serve('time_zone = "Asia/Kathmandu"')
    page, gateway, start = visit(console.first_link, "phone"), console.gateway, minutes_ago(300)
    expect(page.get_by_text("No device has been heard yet")).to_be_visible()
    gateway.windows("cow", start, 200, HOSTILE)
    gateway.state("cow", start, HOSTILE)
    gateway.episode(HOSTILE, start, "limp")
    gateway.status(HOSTILE, start, "offline", problem=HOSTILE)
    expect(page.locator("tbody .name a")).to_have_text([HOSTILE, "cow"])
    assert_fits(page)

    go_to(page, "Alarms")
    page.get_by_text("Add a rule").click()
    page.locator("#new-rule").get_by_label("Label", exact=True).fill("fall")
    page.get_by_role("button", name="Add the rule").click()
    gateway.state("cow", minutes_ago(0), "fall")
    expect(page.locator("#open .alarm")).to_have_count(3)
    page.get_by_role("button", name="Acknowledge all").click()
    expect(page.locator("#open").get_by_text("acknowledged by Admin")).to_have_count(3)
    page.locator("#rule-10 summary").click()
    page.locator("#rule-10").get_by_label("This rule is on").uncheck()
    page.locator("#rule-10").get_by_role("button", name="Save").click()
    expect(page.locator("#open .alarm")).to_have_count(2)

    go_to(page, "Episodes")
    page.get_by_label("What was it doing?").fill("unknown")
    page.get_by_role("button", name="Label", exact=True).click()
    expect(page.get_by_role("status")).to_contain_text("name what it was doing")
    page.get_by_role("button", name="Mark as normal").click()
    expect(page.get_by_text("Nothing unfamiliar is waiting")).to_be_visible()
    page.locator("#labelled").get_by_role("link", name=HOSTILE).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
    assert_fits(page)

    page.goto(f"{console.url}/device?device=cow&start={start}&end={start + 12_000}")
    expect(page.locator(".lane text")).to_contain_text([HOSTILE])
    page.locator(".plot").scroll_into_view_if_needed()
    box = page.locator(".plot").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 4, box["y"] + 30)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 3 / 4, box["y"] + 30, steps=3)
    page.mouse.up()
    page.get_by_label("What was it doing?").fill("grazing")
    page.keyboard.press("Enter")
    expect(page.locator("#records").get_by_text("grazing")).to_be_visible()
    annotation = console.api.get("/api/annotations").json()["annotations"][0]
    assert (annotation["start"], annotation["windows"]) == (
        pytest.approx(start + 3000, abs=60),
        pytest.approx(100, abs=2),
    )
    with page.expect_download() as download:
        page.get_by_role("button", name="Every window").click()
    assert len(Path(download.value.path()).read_text().splitlines()) == 201
    go_to(page, "Models")
    go_to(page, "Access")


def test_the_keyboard_is_enough_and_live_changes_keep_its_place(serve, visit, stack):
    console = serve('time_zone = "Asia/Kathmandu"')
    midnight = (minutes_ago(0) // DAY - 1) * DAY - (5 * 60 + 45) * 60  # in Kathmandu
    for device in "cow-1", "cow-2", "pump":
        console.gateway.windows(device, midnight, 120)
        console.gateway.state(device, midnight)
    page = visit(console.first_link)
    expect(page.locator("tbody tr")).to_have_count(3)
    page.keyboard.type("/cow")
    expect(page.locator("tbody tr")).to_have_count(2)
    for _ in range(2):
        page.keyboard.press("Tab")
    console.gateway.status("cow-2", minutes_ago(0), "offline")
    expect(page.locator("tbody .name a")).to_have_text(["cow-2", "cow-1"])
    expect(page.get_by_role("searchbox")).to_have_value("cow")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("cow-2")
    expect(page.locator(".range")).to_contain_text("to now")  # so the scripts that make the buttons work have run
    assert_fits(page)

    page.get_by_role("button", name="4 weeks").press("Enter")
    expect(page.locator(".lane text")).to_contain_text(["walk"])
    page.locator(".selection summary").press("Enter")
    day = datetime.fromtimestamp(midnight, ZoneInfo("Asia/Kathmandu")).date()
    page.locator("[data-edge='0']").fill(f"{day}T00:30")
    page.locator("[data-edge='1']").fill(f"{day}T00:50")
    page.get_by_role("button", name="Zoom to it").press("Enter")
    expect(page.locator(".lane tspan")).to_have_text("20 min")
    page.locator(".plot").press("+")
    expect(page.locator(".range")).to_contain_text("00:35 to")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".range")).to_contain_text("00:30 to")
    stack.close()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")


def test_from_settings_and_samples_to_a_halted_rollout_on_a_phone(serve, visit):
    console = serve()
    gateway, now = console.gateway, minutes_ago(0)
    gateway.state(HOSTILE, now - 600, "unknown")
    gateway.status(HOSTILE, now, **REPORTED | {"firmware": HOSTILE})
    page = visit(console.first_link, "phone")

    def newest_order():
        return console.api.get("/api/orders").json()["orders"][0]

    page.get_by_role("link", name=HOSTILE).click()
    expect(page.locator(".range")).to_contain_text("to now")
    page.get_by_role("button", name="Fetch 10 windows").click()
    expect(page.locator("#orders")).to_contain_text("10 windows of samples")
    assert_fits(page)
    for number, counts in enumerate(np.arange(3 * 32 * 2).reshape(3, 32, 2)):
        gateway.sample(HOSTILE, now + number, counts, number, newest_order()["id"], channels=[HOSTILE, "y"])
    page.get_by_role("link", name="See 3 windows").click()
    page.wait_for_load_state()
    page.get_by_role("checkbox").first.uncheck()
    page.get_by_label("A label for the ticked windows").fill(HOSTILE[:40])
    page.keyboard.press("Enter")
    expect(page.locator(".traces .chip")).to_have_text(["No label", HOSTILE[:40], HOSTILE[:40]])
    assert_fits(page)

    page.goto(f"{console.url}/new-order?kind=settings")
    page.get_by_label("Period, in seconds").fill("5")
    expect(page.locator("#cost")).to_contain_text("allows period_s from 60 to 3600")
    page.get_by_label("Period, in seconds").fill("600")
    page.get_by_role("button", name="Send the settings").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Period 10 min")

    order = new_order("rollout", "*", {"model": HOSTILE, "version": VERSION}, now + 3600)
    gateway.order(order.amended("halted", now, HOSTILE))
    gateway.progress(order.id, {HOSTILE: DeviceProgress("failed", HOSTILE, canary=True)}, revision=1)
    go_to(page, "Updates")
    page.get_by_role("link", name="Rollout of").click()
    page.wait_for_load_state()
    expect(page.locator("#canaries")).to_contain_text(f"Failed {HOSTILE}")
    assert_fits(page)
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_text("No gateway has taken it up yet")).to_be_visible()


def test_a_link_for_a_viewer_shows_no_controls_and_stops_when_it_is_revoked(serve, visit):
    console = serve()
    console.gateway.status("cow", minutes_ago(0), "offline", **REPORTED)
    admin = visit(console.first_link)
    go_to(admin, "Access")
    admin.get_by_label("Who or what is it for?").fill("The vet")
    admin.get_by_role("button", name="Make a link").click()
    expect(admin.get_by_text("The vet")).to_be_visible()
    viewer = visit(f"{console.url}/login", "phone")
    viewer.get_by_label("Your link or token").fill(admin.get_by_label("Copy this link").input_value())
    viewer.keyboard.press("Enter")
    go_to(viewer, "Alarms")
    expect(viewer.get_by_text("It has stopped sending")).to_be_visible()
    expect(viewer.get_by_role("button")).to_have_count(0)
    viewer.goto(f"{console.url}/device?device=cow")
    expect(viewer.locator("#reach")).to_contain_text("1.4.0")
    expect(viewer.locator("#reach button")).to_have_count(0)
    admin.get_by_role("button", name="Revoke").click()
    expect(viewer.get_by_role("heading", name="Sign in")).to_be_visible()
    admin.get_by_role("button", name="Sign out").click()
    assert admin.goto(console.url).status == 401


@pytest.mark.slow
def test_in_the_demo_every_page_has_something_and_teaching_and_all_three_orders_can_be_tried(visit, tmp_path):
    command = [sys.executable, "-m", "bitfleet", "demo", "--console", "--devices", "20", "--json"]
    environment = os.environ | {"TMPDIR": str(tmp_path), "BITFLEET_CA_FILE": "meant-for-another-broker.pem"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as demo:
        try:
            link = json.loads(demo.stdout.readline())["link"]
            with api_client(link) as api:
                expected = {"silence", "battery", "problem", "unfamiliar", "totals", "codes"}
                wait_until(lambda: expected <= {alarm["kind"] for alarm in api.get("/api/alarms").json()["open"]})
                totals = api.get("/api/history?device=watch-01").json()["totals"]
            assert len({total["day"] for total in totals if total["simulated"] and total["observed"] > 0.99}) >= 7
            page = visit(link, "phone")
            expect(page.get_by_text("its history is simulated")).to_be_visible()
            go_to(page, "Episodes")
            group = page.locator(".group", has_text="watch-03").first
            expect(group).to_contain_text("watch-16")
            group.get_by_role("button", name="Fetch samples").click()
            group.get_by_label("What was it doing?").fill("pendulum")
            page.keyboard.press("Enter")
            page.get_by_role("link", name="Teach from these").click()
            page.get_by_role("button", name="Teach").click()
            expect(page.get_by_role("progressbar")).to_be_visible()
            expect(page.get_by_text("What it would have changed")).to_be_visible(timeout=120_000)
            assert_fits(page)
            page.get_by_role("button", name="Make it live").click()
            expect(page.get_by_role("button", name="Go back to this")).to_be_visible()
            go_to(page, "Fleet")
            expect(page.locator("#device-watch-03 .state")).to_contain_text("pendulum")
            go_to(page, "Models")
            page.get_by_role("button", name="Go back to this").click()
            expect(page.get_by_role("button", name="Teach")).to_be_visible()

            go_to(page, "Samples")
            expect(page.locator(".traces .chip").first).to_have_text("pendulum")
            page.goto(page.url.replace("/samples", "/device?device=watch-03"))
            page.get_by_text("Change its settings").click()
            page.get_by_label("Period, in seconds").fill("1")
            page.keyboard.press("Enter")
            expect(page.locator("#orders li").first).to_have_text("Period 1 s Updated")
            go_to(page, "Updates")
            page.get_by_role("link", name="Roll out a model").click()
            expect(page.get_by_role("combobox")).to_contain_text("uploaded", timeout=120_000)
            page.reload()
            page.get_by_label("Devices: a name").fill("watch-03")
            expect(page.locator("#cost dd").first).to_have_text("1")
            page.get_by_role("button", name="Start the rollout").click()
            expect(page.locator("#progress")).to_contain_text("Updated 1")
        finally:
            demo.send_signal(signal.SIGINT)
    assert (demo.returncode, list(tmp_path.iterdir())) == (0, [])
