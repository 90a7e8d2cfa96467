"""`bitfleet.simulate`: a fleet of emulated devices, in virtual time or live."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeAlias, Unpack, overload

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.broker import Broker
from bitfleet._edge.link.envelope import DEFAULT_BAUD
from bitfleet._edge.link.topics import DEFAULT_PREFIX, Topics
from bitfleet._firmware_sim import defaults
from bitfleet._firmware_sim.fleet import FleetSpec
from bitfleet._firmware_sim.links import parse_links
from bitfleet._firmware_sim.live import LiveFleet
from bitfleet._firmware_sim.live_result import LiveResult
from bitfleet._firmware_sim.policy import Policy
from bitfleet._firmware_sim.transports import mqtt_carrier, serial_carrier
from bitfleet._firmware_sim.virtual import VirtualResult, compare_kinds
from bitfleet.arguments import Note, Paths, check_output_files, model_from, paths_from, quiet
from bitfleet.data import DataOptions, NoLabelsError, read_for
from bitfleet.options.keywords import select, takes_options
from bitfleet.options.simulate import SimulateKeywords, VirtualKeywords

Tick: TypeAlias = Callable[[LiveFleet], object]


@overload
def simulate(
    model: Model | str | Path, data: Dataset | Paths, *, note: Note = ..., **options: Unpack[VirtualKeywords]
) -> VirtualResult: ...


@overload
def simulate(
    model: Model | str | Path,
    data: Dataset | Paths,
    *,
    note: Note = ...,
    tick: Tick = ...,
    **options: Unpack[SimulateKeywords],
) -> VirtualResult | LiveResult: ...


@takes_options
def simulate(
    model: Model | str | Path,
    data: Dataset | Paths,
    *,
    note: Note = quiet,
    tick: Tick = lambda _: None,
    **options: Unpack[SimulateKeywords],
) -> VirtualResult | LiveResult:
    """Replay `data` on a fleet of devices. The options are those of `bitfleet simulate`, with `constants` for `--set`.

    With a `broker` or a `serial` port the fleet runs in real time, calls `tick` a few times a second, and ends early on
    Ctrl-C. With both, frames go to the port and results are read from the broker. With neither it runs in virtual time.
    `note` is called with each line that describes the data read.
    """
    data_options, chosen = DataOptions.of(options), select(options, SimulateKeywords)
    fleet, live = fleet_from(chosen), "broker" in chosen or "serial" in chosen
    if live and (misplaced := chosen.keys() & {"report", "update"}):
        raise BitfleetError(f"--{min(misplaced)} needs a run in virtual time; drop it, or drop --broker and --serial")
    paths = [] if isinstance(data, Dataset) else paths_from(data)
    check_output_files({"report": chosen.get("report")}, [model, chosen.get("update"), *paths])
    model = model_from(model)
    fleet.check(model)
    dataset = data_to_replay(model, data if isinstance(data, Dataset) else paths, data_options, note)
    return _run_live(model, dataset, fleet, tick, chosen) if live else _run_virtual(model, dataset, fleet, chosen)


def fleet_from(options: Mapping[str, Any]) -> FleetSpec:
    policy = Policy(
        send=options.get("send"),
        per_frame=options.get("per_frame", defaults.PER_FRAME),
        period_s=options.get("period"),
        heartbeat_s=options.get("heartbeat", defaults.HEARTBEAT_S),
    )
    fleet = FleetSpec(
        devices=options.get("devices", defaults.DEVICES),
        hours=options["seconds"] / 3600 if "seconds" in options else options.get("hours", defaults.HOURS),
        links=parse_links(options.get("link", defaults.LINK)),
        policy=policy,
        seed=options.get("seed", defaults.SEED),
        one_way=options.get("one_way", False),
    )
    return fleet.with_constants(options.get("constants", {}))


def data_to_replay(model: Model, data: Dataset | Paths, options: DataOptions, note: Note) -> Dataset:
    """Labels are optional: without them the result only lacks an accuracy."""
    if not isinstance(data, Dataset):
        paths = paths_from(data)
        try:
            data = read_for(model, paths, options, labelled=True)
        except NoLabelsError:
            data = read_for(model, paths, options, labelled=False)
    if not len(data):
        raise BitfleetError("the data holds no window to replay")
    for line in data.notes:
        note(line)
    return data


def _run_virtual(model: Model, dataset: Dataset, fleet: FleetSpec, options: Mapping[str, Any]) -> VirtualResult:
    result = compare_kinds(model, dataset, fleet, model_from(options["update"]) if "update" in options else None)
    if "report" in options:
        from bitfleet.reports.fleet import write_fleet_report

        write_fleet_report(result, options["report"])
    return result


def _run_live(model: Model, dataset: Dataset, fleet: FleetSpec, tick: Tick, options: Mapping[str, Any]) -> LiveResult:
    prefix = options.get("prefix", DEFAULT_PREFIX)
    with ExitStack() as stack:
        if "serial" in options:
            transport = stack.enter_context(serial_carrier(options["serial"], options.get("baud", DEFAULT_BAUD)))
        else:
            transport = stack.enter_context(mqtt_carrier(str(options["broker"]), prefix))
        live_fleet = LiveFleet(model, dataset, fleet, transport, options.get("name", defaults.NAME_PREFIX))
        if "broker" in options:
            stack.enter_context(live_fleet.subscribed(Broker.parse(options["broker"]), Topics(prefix)))
        with suppress(KeyboardInterrupt):
            live_fleet.run(lambda: tick(live_fleet))
        return live_fleet.result()
