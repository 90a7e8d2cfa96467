"""A gateway's file of orders and a console's store, from release 0.2.0."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from virtual_air import Air

import bitfleet
from bitfleet._console.store.database import Database
from bitfleet._console.store.tables import metadata
from bitfleet._gateway.order_file import OrderFile

FOLDER = Path(__file__).parents[1] / "fixtures" / "v2"
GATEWAY, CONSOLE = (json.loads((FOLDER / f"{name}.json").read_bytes()) for name in ("gateway", "console"))


def test_a_gateway_restores_its_orders_progress_reports_and_allowances(tmp_path):
    air = Air()
    air.now = GATEWAY["time"]
    air.disk = OrderFile(Path(shutil.copy(FOLDER / "gateway.orders", tmp_path)), air.event_log, lambda: None).read()
    air.start_gateway()
    air.tick()
    assert {order_id: asdict(order) for order_id, order in air.book.orders.items()} == {
        order_id: expected["order"] for order_id, expected in GATEWAY["orders"].items()
    }
    for order_id, expected in GATEWAY["orders"].items():
        devices = air.book.progress(order_id).devices
        assert {name: [each.state, each.downlinks, each.canary] for name, each in devices.items()} == expected[
            "devices"
        ]
    for name, generation in GATEWAY["generations"].items():
        report = air.control.reports.reporters[name].report
        assert (report.generation, air.control.budget.used_today(name, air.now)) == (
            generation,
            GATEWAY["downlinks"][name],
        )
        assert report.description_crc in air.control.reports.boards.contents


def test_a_consoles_store_has_rows_in_every_table_once_it_is_migrated(tmp_path):
    shutil.copy(FOLDER / "console.db", tmp_path)
    Database(str(tmp_path)).close()
    with closing(sqlite3.connect(tmp_path / "console.db")) as store:
        assert all(store.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in metadata.tables)


def test_its_history_has_every_window_that_the_gateway_published(tmp_path):
    shutil.copy(FOLDER / "console.db", tmp_path)
    history = bitfleet.history(store=tmp_path, detail=True)
    assert sorted([each.device, each.seq, each.label, each.code] for each in history.detail) == CONSOLE["windows"]
    assert (history.windows, history.time_zone) == (len(CONSOLE["windows"]), "Europe/Oslo")
