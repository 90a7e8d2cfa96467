"""Measures the console: storing, bytes on disk, pages, memory, and how soon a new state shows in a browser.

Usage: python -m benchmarks.console [storing] [pages] [fleet]

The windows are random, with codes of 16 bytes, so nothing about them compresses. A state changes every 15 windows.
While pages are timed, a rollout and a change of settings are open for the whole fleet.
"""

import json
import shutil
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from itertools import count
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import Page, sync_playwright

from benchmarks.broker import running_mosquitto
from benchmarks.mqtt_load import LoadGenerator, publish_packet
from benchmarks.timing import duration, print_table
from bitfleet._console.history.blocks import journal_size, merge_journal
from bitfleet._console.history.windows import window_type
from bitfleet._console.store import tables
from bitfleet._console.store.database import Database
from bitfleet._edge import blob
from bitfleet._edge.link.client import connected
from bitfleet._edge.link.orders import Order, WantedModel, WantedSettings
from bitfleet._edge.link.progress import DeviceProgress

sys.path[:0] = [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/console")]
from brokers import Mosquitto, wait_until  # noqa: E402
from consoles import BROWSER_OPTIONS, DAY, ENCODER, REPORTED, ConsoleProcess, FakeGateway, SiteRig, webhook  # noqa: E402
from models import random_model  # noqa: E402

DEVICES, FLEET, RESULTS = 1000, 10_000, 300_000
LABELS = "graze", "walk", "rest", "ruminate", "drink", "stand"
CODE_BYTES, STATE_WINDOWS, WEEK_WINDOWS = 16, 15, 7 * 1440
ROUNDS, SAMPLES, PAGE_DEVICES = 9, 10_000, 200
ROLLOUT = Order("0000000b", "*", 1, 1, rollout=WantedModel("m", "9c1e77b2"))
SETTINGS = Order("0000000c", "*", 2, 2, settings=WantedSettings(period_s=600))
RANDOM = np.random.default_rng(0)
PAGES = {
    "Fleet": "/",
    "Fleet, searched": "/?q=cow-1&state=walk",
    "Device": "/device?device=cow-500",
    "Device, with a week's timeline": "/device?device=cow-501&start={week_ago}&end={now}",
    "Device, a year ago": "/device?device=cow-502&day={year_ago}",
    "Alarms": "/alarms",
    "Episodes": "/episodes",
    "Models": "/models",
    "Samples": "/samples",
    "Updates": "/updates",
    "A rollout": f"/order?id={ROLLOUT.id}",
    "A rollout's cost": "/new-order",
}


def report(gateway: FakeGateway, number: int, turn: int, moment: float) -> None:
    """One window of one device, and its new state if that is due."""
    device, label = f"cow-{number}", LABELS[(number + turn) // STATE_WINDOWS % len(LABELS)]
    scores = {"confidence": round(RANDOM.random(), 4), "novelty": round(RANDOM.random(), 3)}
    flags = dict.fromkeys(["saturated", "duplicate", "late", "time_uncertain"], False)
    gateway.result(device, round(moment, 3), label, codes=RANDOM.bytes(CODE_BYTES).hex(), **scores, **flags)
    if (number + turn) % STATE_WINDOWS == 0:
        gateway.state(device, round(moment, 3), label)


def send_status(gateway: FakeGateway, number: int, moment: float) -> None:
    """Each hundred devices share a radio gateway."""
    downlinks = REPORTED["downlinks"] | {"radio_gateway": f"roof-{number // 100}"}
    fields = REPORTED | {"downlinks": downlinks, "wanted": {"model_version": "9c1e77b2", "period_s": 600}}
    gateway.status(f"cow-{number}", moment, battery=50 if number % 20 else 10, **fields)


def send_progress(gateway: FakeGateway, order: Order, page: int, devices: int) -> None:
    entries = {
        f"cow-{number}": DeviceProgress(
            "pending", "it is receiving the model", RANDOM.random(), 3, number < 3, "0b1f6a3c", 0, time.time()
        )
        for number in range(page * PAGE_DEVICES, (page + 1) * PAGE_DEVICES)
    }
    gateway.progress(order.id, entries, page=page, pages=devices // PAGE_DEVICES)


def cpu_s(console: ConsoleProcess) -> float:
    return float(sum(psutil.Process(console.process.pid).cpu_times()[:2]))


def peak_mb(console: ConsoleProcess) -> str:
    kilobytes = Path(f"/proc/{console.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return f"{int(kilobytes) * 1024 / 1e6:.0f} MB"


def store_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in (folder / "store").iterdir())


def storing(folder: Path, broker: Mosquitto) -> None:
    """The console drains a backlog from the broker. The time runs until it has merged every window, and exited."""
    packets, start = list[bytes](), time.time() - 60 * RESULTS / DEVICES
    gateway = FakeGateway(lambda topic, payload: packets.append(publish_packet(topic, payload, len(packets))))
    for turn, number in (divmod(index, DEVICES) for index in range(RESULTS)):
        report(gateway, number, turn, start + 60 * turn + RANDOM.random())
    gateway.status("last", time.time())
    console = ConsoleProcess(folder, broker, folder / "store", "").start()
    console.process.send_signal(signal.SIGSTOP)
    with closing(LoadGenerator(broker.port, "bitfleet/#")) as load:
        load.flat_out(packets)
    began, cpu_before = time.perf_counter(), cpu_s(console) + sum(psutil.Process().cpu_times()[2:4])
    console.process.send_signal(signal.SIGCONT)
    while not console.api.get("/api/device?device=last").is_success:
        time.sleep(0.2)
    memory = peak_mb(console)
    console.process.terminate()
    console.process.wait()
    wall_s, used_s = time.perf_counter() - began, sum(psutil.Process().cpu_times()[2:4]) - cpu_before
    size = store_bytes(folder)
    with closing(SiteRig(folder / "store")) as rig:
        assert rig.history().windows == RESULTS
    print_table(
        ["Results a second", "For each second of CPU", "Bytes a window", "Peak memory"],
        [[f"{RESULTS / wall_s:,.0f}", f"{RESULTS / used_s:,.0f}", f"{size / RESULTS:.1f}", memory]],
    )


def add_windows(rig: SiteRig, series: np.ndarray, minutes_ago: np.ndarray) -> None:
    windows = np.zeros(len(series), window_type(CODE_BYTES))
    windows["series"], windows["seq"] = series, WEEK_WINDOWS - minutes_ago
    windows["time_ms"] = 1000 * (rig.now - 60 * minutes_ago - RANDOM.random(len(series)))
    windows["label"] = 3 + (series + minutes_ago) // STATE_WINDOWS % len(LABELS)
    windows["confidence"], windows["novelty"] = RANDOM.integers((10_000, 1000), size=(len(series), 2)).T
    windows["encoder"], windows["code_bytes"] = int(ENCODER, 16), CODE_BYTES
    windows["code"] = RANDOM.integers(256, size=(len(series), CODE_BYTES))
    rig.site.writes.add_windows(CODE_BYTES, windows.tobytes())
    rig.site.writes.commit()


def fill(store: Path, devices: int, *, history: bool) -> None:
    """A fleet in which one device in twenty has an alarm. Its last hour is still in the journal, as at the worst."""
    with closing(SiteRig(store, time.time())) as rig:
        site, gateway, ids = rig.site, rig.gateway, np.arange(1, devices + 1)
        for number in range(devices):
            gateway.state(f"cow-{number}", rig.now - 8 * DAY, LABELS[number % len(LABELS)])
            send_status(gateway, number, rig.now)
        for number in range(SAMPLES):
            counts = RANDOM.integers(-2000, 2000, (128, 6))
            gateway.sample(f"cow-{number // 10}", rig.now - number, counts, number % 10)
        for number in range(400 * history):
            gateway.episode(f"cow-{number}", rig.now - 7.5 * DAY + number, f"kind {number % 12}", count=40)
        rig.keep_up()
        if not history:
            return
        for batch in np.array_split(ids, devices // 20):
            minutes = np.arange(WEEK_WINDOWS, 59, -1)
            add_windows(rig, batch.repeat(len(minutes)), np.tile(minutes, len(batch)))
            merge_journal(site.database, site.calendar, WEEK_WINDOWS * len(batch))
        for minute in range(59, 0, -1):
            for batch in np.array_split(ids, 12):  # a commit each five seconds
                add_windows(rig, batch, np.full(len(batch), minute))
        days = [str(site.calendar.day_of(rig.now) - timedelta(ago)) for ago in range(374, 8, -1)]
        times_ms = [round(1000 * (rig.now - 60 * ago)) for ago in range(WEEK_WINDOWS, 0, -STATE_WINDOWS)]
        with site.database.writing() as connection:
            for series in ids.tolist():
                totals = [(series, day, 3 + label, 14_400_000, 240) for day in days for label in range(len(LABELS))]
                connection.exec_driver_sql(f"INSERT INTO {tables.totals.name} VALUES (?, ?, ?, ?, ?)", totals)
                events = [(series, time_ms, "state", series, "ruminate") for time_ms in times_ms]
                connection.exec_driver_sql(f"INSERT INTO {tables.events.name} VALUES (?, ?, ?, ?, ?)", events)


@contextmanager
def live_console(folder: Path, broker: Mosquitto, devices: int) -> Iterator[tuple[ConsoleProcess, FakeGateway, Page]]:
    """A console with a webhook, whose devices each send a window and a status a minute, and a browser on it."""
    with ExitStack() as stack:
        receiver, client = stack.enter_context(webhook()), stack.enter_context(connected(broker.address))
        blob.save(random_model(), folder / "m.bfm")
        settings = f'models = "."\n[[notify]]\nurl = "{receiver.url}"'
        console = ConsoleProcess(folder, broker, folder / "store", settings).start()
        stack.callback(console.kill)
        gateway, stopping = FakeGateway(lambda topic, payload: client.publish(topic, payload, 1)), threading.Event()

        for order in ROLLOUT, SETTINGS:
            gateway.order(order)
            for page_number in range(devices // PAGE_DEVICES):
                send_progress(gateway, order, page_number, devices)

        def send() -> None:
            began = time.time()
            for index in count():
                if stopping.wait(began + 60 * index / devices - time.time()):
                    return
                turn, number = divmod(index, devices)
                report(gateway, number, turn, time.time())
                send_status(gateway, number, time.time())
                if number % PAGE_DEVICES == 0:
                    send_progress(gateway, ROLLOUT, number // PAGE_DEVICES, devices)

        (sender := threading.Thread(target=send)).start()
        stack.callback(sender.join)
        stack.callback(stopping.set)
        chromium = stack.enter_context(sync_playwright()).chromium
        page = chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_OPTIONS).new_page()
        page.goto(console.link)
        yield console, gateway, page


def time_page(console: ConsoleProcess, page: Page, name: str) -> list[str]:
    """The server's time for a page and its timeline, and a browser's from the request until all is in the document."""
    now = time.time()
    year_ago = time.strftime("%Y-%m-%d", time.gmtime(now - 360 * DAY))
    path = PAGES[name].format(now=now, week_ago=now - 7 * DAY, year_ago=year_ago)
    paths = [path, *[path.replace("/device?", "/api/timeline?columns=500&")] * ("/device" in path)]
    page.goto("about:blank")
    served, shown, cpu_before = [], [], cpu_s(console)
    for _ in range(ROUNDS):
        began = time.perf_counter()
        for each in paths:
            console.api.get(each).raise_for_status()
        served.append(time.perf_counter() - began)
    used_s = (cpu_s(console) - cpu_before) / ROUNDS
    for _ in range(ROUNDS):
        page.goto(str(console.api.base_url) + path, wait_until="commit")
        ready = json.dumps(".plot .chosen" if len(paths) > 1 else "#toast")
        shown.append(page.wait_for_function(f"() => document.querySelector({ready}) && performance.now()").json_value())
    return [name, *map(duration, (statistics.median(served), max(served), used_s, statistics.median(shown) / 1000))]


def time_states(console: ConsoleProcess, gateway: FakeGateway, page: Page) -> list[str]:
    """From publishing a state until the fleet's page has it."""
    page.goto(str(console.api.base_url))
    delays = []
    for number in range(20):
        time.sleep(RANDOM.random() / 2)
        began = time.perf_counter()
        gateway.state("watched", time.time(), f"new-{number}")
        page.wait_for_function(f"() => document.querySelector('tbody').textContent.includes('new-{number}')")
        delays.append(time.perf_counter() - began)
    return [duration(statistics.median(delays)), duration(max(delays))]


def force_merge(console: ConsoleProcess, gateway: FakeGateway, store: Path, devices: int) -> None:
    """Fill the journal, and ask for pages while it is merged, since memory peaks then. Returns when all is at rest."""
    for number in range(devices):
        gateway.windows(f"cow-{number}", time.time() - 1, 100_000 // devices, step=0.001)
    sizes = [0, 0]
    with closing(Database(str(store))) as database:
        while sizes[-1] >= sizes[-2]:
            console.api.get(PAGES["Device"]).raise_for_status()
            with database.reading() as connection:
                sizes.append(journal_size(connection)[1])
    for _ in range(30):  # it is still comparing devices with their past
        if psutil.Process(console.process.pid).cpu_percent(10) < 8:
            break


def browse(folder: Path, broker: Mosquitto, devices: int, names: list[str]) -> None:
    fill(folder / "store", devices, history=devices == DEVICES)
    print(f"\n{devices:,} devices; the store takes {store_bytes(folder) / 1e6:.0f} MB")
    with live_console(folder, broker, devices) as (console, gateway, page):
        gateway.status("watched", time.time(), problem="so that it is listed first")
        wait_until(lambda: console.api.get("/api/device?device=watched").is_success)
        rows = (time_page(console, page, name) for name in names)
        print_table(["Page", "Served, median", "Slowest", "CPU", "Shown in Chromium, median"], rows)
        delays = time_states(console, gateway, page)
        page.goto("about:blank")
        force_merge(console, gateway, folder / "store", devices)
        process = psutil.Process(console.process.pid)
        written, cpu_before = process.io_counters().write_bytes, cpu_s(console)
        time.sleep(30)
        idle = (
            f"{(cpu_s(console) - cpu_before) / 30:.0%}",
            f"{(process.io_counters().write_bytes - written) / 5e5:.1f} MB",
        )
        header = ["A new state shows, median", "Slowest", "Peak memory", "CPU with no browser", "Written a minute"]
        print_table(header, [[*delays, peak_mb(console), *idle]])


def main(*chosen: str) -> None:
    parts = {
        "storing": storing,
        "pages": lambda folder, broker: browse(folder, broker, DEVICES, list(PAGES)),
        "fleet": lambda folder, broker: browse(folder, broker, FLEET, [name for name in PAGES if "," not in name]),
    }
    settings = "max_queued_messages 1000000\nmax_inflight_messages 1000\nset_tcp_nodelay true\n"
    for name in chosen or parts:
        with tempfile.TemporaryDirectory() as folder, running_mosquitto(Path(folder), settings) as broker:
            parts[name](Path(folder), broker)


if __name__ == "__main__":
    main(*sys.argv[1:])
