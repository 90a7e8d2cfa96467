"""The console's demo: a week of simulated history, and then emulated devices that send through a real gateway."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from bitfleet._console.config import Config
from bitfleet._console.service import Console
from bitfleet._console.site import Site, open_site
from bitfleet._console.upkeep import Upkeep
from bitfleet._edge.blob import read
from bitfleet._edge.blob.versions import version_of
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.broker import BrokerSettings
from bitfleet._edge.link.frames import Frame, pack_frame
from bitfleet._gateway.config import Config as GatewayConfig
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.outputs.messages import MessageWriter
from bitfleet._gateway.routing.catalog import Catalog
from bitfleet._gateway.routing.router import Router
from bitfleet._gateway.routing.served_model import ServedModel
from bitfleet._gateway.traffic import Uplink
from bitfleet.data import read_for
from bitfleet.demo import GATEWAY_ID, RECORDINGS, Busy, Say, demo_services, training
from bitfleet.demo.watches import GATEWAY_SETTINGS, link_of, worn_watches
from bitfleet.demo.wearers import DAY_S, UNTAUGHT, Wearer, repertoire, wearers

MAX_DEVICES = 200

_PAST_S = 8 * DAY_S  # a week of whole days before yesterday's end, whatever the time of day
_PAST_SPACING_S, _PAST_PER_FRAME = 60, 20
_TRAINING = ["--false-alarms", "0.1"]


@contextmanager
def demo_console(devices: int, listen: str, say: Say, busy: Busy) -> Iterator[tuple[Console, Callable[[float], None]]]:
    """A running console, and the function that makes the devices send for some seconds."""
    if devices > MAX_DEVICES:
        raise BitfleetError(f"with --console the demo has at most {MAX_DEVICES} devices, since each gets a history")
    config = Config(listen=listen, broker=BrokerSettings(protocol="3.1.1"))  # amqtt does not speak MQTT 5
    options = [*_TRAINING, "--relabel", f"{UNTAUGHT}="]
    with ExitStack() as stack:
        blob, broker = stack.enter_context(demo_services(options, GATEWAY_SETTINGS, say, busy))
        (model, data), now = read(blob), time.time()
        served = ServedModel(blob.stem, model, version_of(data))
        config = replace(config, store=str(blob.with_name("store")), models=blob.parent)
        with busy("Simulating a week of history."), open_site(config, now - _PAST_S) as site:
            activities = repertoire(model, read_for(model, [RECORDINGS], labelled=True))
            fleet = wearers(devices, activities, now, site.calendar.start_of(site.calendar.day_of(now)))
            _simulate_past(site, served, fleet, now)
        learner = next(wearer.name for wearer in fleet if wearer.special_at(now) == UNTAUGHT)
        say(f"{learner} is doing an exercise that the model was not taught: the {UNTAUGHT}.")
        say(
            "Find its group under Episodes, fetch its samples, label it, and teach it. Change its settings on its page."
        )
        console = stack.enter_context(Console(config, broker).running())
        watches = stack.enter_context(worn_watches(fleet, model, broker))
        retrained = blob.with_name(".retrained.bfm")  # hidden from the gateway, which serves this folder
        retraining = stack.enter_context(training(retrained, [*_TRAINING, "--flash", "2k"]))

        def send(seconds: float) -> None:
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                watches.step()
                if retraining.returncode is None and retraining.poll() == 0:
                    threading.Thread(target=offer_retrained, daemon=True).start()

        def offer_retrained() -> None:
            version = console.site.models.upload(served.name, retrained.read_bytes())
            say(f"A smaller model that knows the {UNTAUGHT} is ready. Roll out {version} under Updates.")

        yield console, send


def _frame(served: ServedModel, wearer: Wearer, times: list[float], **header: int) -> bytes:
    frame = Frame(served.codec.code_kind, served.encoder_id, 0, b"".join(map(wearer.code_at, times)))
    return pack_frame(frame._replace(saturated=times[-1] >= wearer.saturates_at, **header))  # type: ignore[arg-type]


def _simulate_past(site: Site, served: ServedModel, fleet: list[Wearer], now: float) -> None:
    """Pass the past through the gateway's router and the console's recorder, on a clock of its own."""
    settings, event_log = GatewayConfig(id=GATEWAY_ID), EventLog()
    router, writer = Router(settings, Catalog({served.name: [served]}), event_log), MessageWriter(settings)
    period_s = _PAST_SPACING_S * _PAST_PER_FRAME
    for seq, ago_s in enumerate(range(_PAST_S, -1, -period_s)):
        moment = now - ago_s
        times = [moment - steps * _PAST_SPACING_S for steps in reversed(range(_PAST_PER_FRAME))]
        uplinks = []
        for wearer in (wearer for wearer in fleet if moment < wearer.dies_at):
            frame = _frame(served, wearer, times, seq=seq, spacing_ms=1000 * _PAST_SPACING_S)
            uplinks.append(Uplink(wearer.name, frame, moment, link_of(wearer)))
            router.table.note_battery(wearer.name, min(round(wearer.battery + 3 * ago_s / DAY_S), 100))
        records = router.route(uplinks, moment).records
        router.table.sweep(moment)
        for message in writer.serialise(records + router.table.take_due(len(fleet), moment)):
            site.recorder.receive(message.topic, message.payload, moment)
        site.alarms.tick({}, moment)
        if seq % (DAY_S // period_s) == 0:
            site.writes.commit()
    site.save_statuses()
    site.writes.commit()
    site.database.set("simulated_until", str(now))
    Upkeep(site).merge(now)
