"""What a rollout costs in downlinks over a lossy link, and what orders cost a gateway that serves a large fleet.

Usage: python -m benchmarks.rollout [DEVICES]

The gateway's router and controller run against the Python updater, in virtual time. docs/updates.md has the results.
"""

import logging
import sys
import time
import tracemalloc
from pathlib import Path

from benchmarks.timing import print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from virtual_air import Air, Node, Radio, model_of_size, version

from bitfleet._edge.link.device_facts import read_facts
from bitfleet._edge.link.order_cost import DAY_S, estimate
from bitfleet._edge.link.orders import new_order
from bitfleet._gateway.traffic import LinkInfo, Uplink

OLD, NEW = model_of_size(1), model_of_size(2)
FRAGMENTS = 5  # of a 1,024-byte image, at 222 bytes in a downlink
PERIOD_S = 1800
LARGE_FLEET, BATCH = 10_000, 100


def over_lorawan(devices: int, loss: float, *, next_uplink: bool) -> list[str]:
    air = Air(OLD, radio=Radio(per_day=10, next_uplink=next_uplink), loss=loss, seed=1, tick_s=600)
    air.add(devices, PERIOD_S)
    air.run(DAY_S / 2)  # so that the statuses show the loss
    order = new_order("rollout", "*", {"model": "m", "version": version(NEW)}, air.now)
    heard = {name: read_facts(air.status(name)) for name in air.router.table.devices}
    cost, started = estimate(order, heard, 1024), air.now
    air.finish(air.roll_out(NEW), 30 * DAY_S)
    sent, fewest = len(air.aired), devices / (1 - loss)
    return [
        f"{loss:.0%}",
        "next uplink" if next_uplink else "same uplink",
        f"{len(air.running(NEW)):,}",
        f"{sent:,}",
        f"{sent / (fewest * (FRAGMENTS + 1)):.3f}",
        f"{sent / (fewest * FRAGMENTS):.3f}",
        f"{(air.now - started) / DAY_S:.1f} ({cost.days:.1f})",
        f"{air.busiest_hour_s():.1f}",
        f"{air.busiest_day()}",
    ]


class LargeFleet:
    """Devices on MQTT whose uplinks are routed in batches, with one turn of the controller's own work after each."""

    def __init__(self) -> None:
        self.air, self.nodes = Air(OLD), [Node(f"d{index}", OLD, 60) for index in range(LARGE_FLEET)]

    def exchange(self, *, reports: bool, hears: bool = True) -> tuple[float, float]:
        """Send one uplink of each device. Returns the gateway's CPU µs for each, and its longest turn in ms."""
        air, control, turns_s = self.air, self.air.control, []
        air.now += 10
        payloads = [node.management_frame(0) if reports else node.frame(0) for node in self.nodes]
        pairs = zip(self.nodes, payloads, strict=True)
        uplinks = [Uplink(node.name, payload, air.now, LinkInfo("mqtt")) for node, payload in pairs if payload]
        control.tick(air.now, listening=True)
        control.queue_progress()
        for start in range(0, len(uplinks), BATCH):
            began = time.process_time()
            air.writer.serialise(air.router.route(uplinks[start : start + BATCH], air.now).records)
            if control.watched:
                control.after_routing(uplinks[start : start + BATCH], air.now)
            if control.has_due:
                control.work(64, air.now)
            turns_s.append(time.process_time() - began)
        for downlink in control.downlinks if hears else ():
            self.nodes[int(downlink.device[1:])].receive(downlink.payload, 0)
        control.downlinks.clear()
        air.tick()
        return 1e6 * sum(turns_s) / max(len(uplinks), 1), 1e3 * max(turns_s, default=0)

    def row(self, stage: str) -> list[str]:
        """The quickest of three rounds of frames, in which no downlink arrives."""
        per_frame_us, longest_ms = min(self.exchange(reports=False, hears=False) for _ in range(3))
        return [stage, f"{per_frame_us:.1f}", f"{longest_ms:.1f}"]


def in_a_large_fleet() -> None:
    fleet = LargeFleet()
    air = fleet.air
    for _ in range(8):
        fleet.exchange(reports=False)
    rows = [fleet.row("No device reports")]
    tracemalloc.start()
    for _ in range(2):  # the description, and then the report
        fleet.exchange(reports=True)
    snapshot = tracemalloc.take_snapshot().filter_traces(
        [tracemalloc.Filter(True, f"*/{name}") for name in ("_gateway/control/*", "reports.py", "downlinks.py")]
    )
    tracemalloc.stop()
    rows.append(fleet.row("All have reported"))
    order = air.roll_out(NEW)
    air.tick()
    fleet.exchange(reports=False)
    rows.append(fleet.row("A rollout waits for its canaries"))
    while air.book.progress(order).counts["updated"] < 3:
        fleet.exchange(reports=True)
        fleet.exchange(reports=False)
    rows.append(fleet.row("Every device is being sent the model"))
    while not air.book.progress(order).has_ended:
        fleet.exchange(reports=True)
        fleet.exchange(reports=False)
    rows.append(fleet.row("The rollout is done"))
    print_table(["Stage", "CPU for each frame, µs", f"Longest turn of {BATCH} frames, ms"], rows)
    held = sum(statistic.size for statistic in snapshot.statistics("filename"))
    print(f"An idle device's reports take {held / LARGE_FLEET:.0f} bytes.")


def main(devices: str = "1000") -> None:
    logging.disable()
    header = ["Loss", "Server sends after the", "Updated", "Downlinks", "Of the fewest", "Of the fewest fragments"]
    header += ["Days (stated)", "Busiest hour, s", "Most in a day"]
    cases = (0.0, False), (0.2, False), (0.2, True)
    print_table(header, [over_lorawan(int(devices), loss, next_uplink=later) for loss, later in cases])
    in_a_large_fleet()


if __name__ == "__main__":
    main(*sys.argv[1:])
