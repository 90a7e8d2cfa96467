"""`bitfleet.set`, `sample`, `rollout` and `orders`: giving the gateways an order, and following it.

Only `rollout` and the saving of samples load numba.
"""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.files import check_writable
from bitfleet._edge.link.broker import DEFAULT_URL, Broker
from bitfleet._edge.link.order_cost import estimate, expected_progress
from bitfleet._edge.link.orders import Order, OrderKind, OrderState, new_order
from bitfleet._edge.link.progress import Progress
from bitfleet._edge.link.topics import Topics
from bitfleet.options.gateway import TopicKeywords
from bitfleet.options.keywords import select, takes_options
from bitfleet.options.orders import OrdersKeywords, RolloutKeywords, SampleKeywords, SetKeywords
from bitfleet.ordering.report import OrderReport, describe_cost, describe_counts
from bitfleet.ordering.session import OrderSession, order_session
from bitfleet.text.phrases import listed

_Note = Callable[[str], None]
_NOTE_PERIOD_S = 2
# The options' names, for the order's fields in error messages.
_OPTIONS = {"period_s": "period", "heartbeat_s": "heartbeat", "per_frame": "per-frame", "min_battery": "min-battery"}


def _quiet(line: str) -> None:
    pass


@takes_options
def set(devices: str, *, note: _Note = _quiet, **options: Unpack[SetKeywords]) -> OrderReport:  # noqa: A001
    """Change the settings of the devices that match a shell pattern. Settings that are not given stay as they are."""
    wanted = {
        "period_s": options.get("period"),
        "per_frame": options.get("per_frame"),
        "send": options.get("send"),
        "heartbeat_s": options.get("heartbeat"),
    }
    order = _checked_order("settings", devices, wanted, options)
    with _session(options) as session:
        return _give(session, order, options, note)


@takes_options
def sample(devices: str, *, note: _Note = _quiet, **options: Unpack[SampleKeywords]) -> OrderReport:
    """Fetch raw windows from the devices that match a shell pattern. With `output`, wait for them and save them."""
    windows = options.get("windows")
    order = _checked_order("samples", devices, {"windows": 1 if windows is None else windows}, options)
    with _session(options) as session:
        return _give(session, order, options, note)


@takes_options
def rollout(model: str | Path, *, note: _Note = _quiet, **options: Unpack[RolloutKeywords]) -> OrderReport:
    """Store a model in the folder `models` as a new version of `name`, and send it to the devices that run that model.

    Giving the same rollout again resumes it.
    """
    from bitfleet._edge import blob
    from bitfleet._edge.blob import staging, versions

    given = select(options, RolloutKeywords)
    name, devices, folder = given.get("name", Path(model).stem), given.get("devices", "*"), _models_folder(options)
    data = blob.read(model)[1]
    staged = staging.plan(data, folder, name)
    if not staged.path.exists() and devices == "*":
        names = listed([path.stem for path in versions.model_files([folder])]) or "none"
        raise BitfleetError(
            f"{folder} has no model {name!r}, so no device runs it; its models are: {names}. Choose one with --name, "
            "or name devices that have no model yet with --devices"
        )
    wanted = {key: given.get(key) for key in ("canaries", "min_battery", "encoder_only", "renamed_channels")}
    wanted |= {"model": name, "version": staged.version, "previous": staged.previous}
    if "signature" in given:
        wanted["signature"] = Path(given["signature"]).read_bytes().hex()
    order = _checked_order("rollout", devices, wanted, options)
    check_writable(staged.path)

    def store() -> None:
        versions.replace(staged.path, data)
        kept = f"; version {staged.previous} is kept" if staged.previous else ""
        note(f"{staged.path} is now version {staged.version}{kept}")

    with _session(options) as session:
        image_bytes = staged.encoder_bytes if given.get("encoder_only") else staged.image_bytes
        return _give(session, order, options, note, image_bytes, store)


@takes_options
def orders(order: str | None = None, *, note: _Note = _quiet, **options: Unpack[OrdersKeywords]) -> list[OrderReport]:
    """All orders, newest first, or the one with this id. One can also be cancelled, resumed, reversed or followed."""
    states: dict[str, OrderState] = {"cancel": "cancelled", "resume": "running", "reverse": "reversed"}
    actions = [action for action in states if options.get(action)]
    if len(actions) > 1:
        raise BitfleetError(f"--{actions[0]} and --{actions[1]} cannot go together")
    if order is None and (actions or options.get("wait") or options.get("output")):
        raise BitfleetError("name an order by its id; `bitfleet orders` lists them")
    _check_options(options)
    with _session(options) as session:
        if order is None:
            return [_report(session, each) for each in session.book.newest_first()]
        found = session.book.find(order)
        if options.get("output") and not found.samples:
            raise BitfleetError(f"the order {order} fetches no samples, so there is nothing to save")
        for action in actions:
            _amend(session, found, states[action], options)
        return [_follow(session, order, options, note)]


def _checked_order(kind: OrderKind, devices: str, wanted: dict[str, Any], options: Mapping[str, Any]) -> Order:
    _check_options(options)
    try:
        return new_order(kind, devices, wanted, time.time())
    except BitfleetError as error:
        field, _, cause = str(error).partition(" ")
        name = field.removeprefix(f"{kind}.")
        raise BitfleetError(str(error) if name == field else f"--{_OPTIONS.get(name, name)} {cause}") from None


def _check_options(options: Mapping[str, Any]) -> None:
    if not (options.get("wait") or 0) >= 0:
        raise BitfleetError(f"--wait must be 0 or more, not {options['wait']:g}")
    if options.get("output") is not None:
        from bitfleet.recording.fetched import check_output

        check_output(options["output"], options.get("label"))
    elif options.get("label") is not None:
        raise BitfleetError("--label labels a recording; name one with -o")


def _models_folder(options: Mapping[str, Any]) -> Path:
    if options.get("models") is None:
        raise BitfleetError("name the folder that the gateway serves models from, with --models")
    return Path(options["models"])


def _session(options: Mapping[str, Any]) -> AbstractContextManager[OrderSession]:
    return order_session(Broker.parse(options.get("broker") or DEFAULT_URL), Topics(**select(options, TopicKeywords)))


def _give(
    session: OrderSession,
    order: Order,
    options: Mapping[str, Any],
    note: _Note,
    image_bytes: int = 0,
    store: Callable[[], None] = lambda: None,
) -> OrderReport:
    """State an order's cost, give it and follow it. A broker that refuses it leaves the models' folder unchanged."""
    cost = estimate(order, session.fleet, image_bytes)
    note(describe_cost(order, cost))
    if options.get("dry_run"):
        unseen = Progress(order, (), None, {}, None)
        report = OrderReport.of(unseen, expected_progress(order, session.fleet))
        return replace(report, order=None, state="dry run", reason=None, cost=cost)
    session.give(order := order.placed_among(session.book.orders.values()))
    try:
        store()
    except BitfleetError:
        session.give(order.amended("cancelled", time.time(), "its model could not be stored"))
        raise
    return replace(_follow(session, order.id, options, note), cost=cost)


def _amend(session: OrderSession, order: Order, state: OrderState, options: Mapping[str, Any]) -> None:
    """Change an order's state. Once the broker has a rollout, the model's file follows, unless it has changed since."""
    amended = session.book.progress(order.id).amended(state, time.time())
    rollout, change = amended.rollout, amended.version_change
    if not (rollout and change and (options.get("models") is not None or "reversed" in (state, order.state))):
        session.give(amended)
        return
    from bitfleet._edge.blob import staging

    make_current = staging.prepare_change(_models_folder(options), rollout.model, *change)
    session.give(amended)
    make_current()


def _follow(session: OrderSession, order_id: str, options: Mapping[str, Any], note: _Note) -> OrderReport:
    output, seconds = options.get("output"), options.get("wait")
    shown, shown_at = "", time.monotonic()

    def show(progress: Progress) -> None:
        nonlocal shown, shown_at
        if time.monotonic() - shown_at >= _NOTE_PERIOD_S:
            report = _report(session, progress.order)
            if (line := describe_counts(report) + (f"; {report.reason}" if report.reason else "")) != shown:
                note(line)
            shown, shown_at = line, time.monotonic()

    session.follow(order_id, (0 if output is None else math.inf) if seconds is None else seconds, show)
    report = _report(session, session.book.find(order_id))
    if output is None:
        return report
    from bitfleet.recording.fetched import save_samples

    session.collect_samples(order_id)
    if not session.samples:
        note(f"No samples have come, so nothing was saved. To try again: bitfleet orders {order_id} -o {output}")
        return replace(report, saved=0)
    return replace(report, saved=save_samples(output, list(session.samples.values()), options.get("label"), note))


def _report(session: OrderSession, order: Order) -> OrderReport:
    progress = session.book.progress(order.id)
    report = OrderReport.of(progress, {} if progress.gateways else expected_progress(order, session.fleet))
    offline = [gateway for gateway in progress.gateways if gateway not in session.online_gateways]
    return (
        replace(report, reason=f"the gateway {offline[0]!r} is offline")
        if offline and not progress.has_ended
        else report
    )
