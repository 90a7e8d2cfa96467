"""The console's demo: a week of simulated history, and then emulated devices that send through a real gateway."""

import base64
import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count

from paho.mqtt.client import Client

from bitfleet._console.config import Config
from bitfleet._console.service import Console
from bitfleet._console.site import Site, open_site
from bitfleet._console.upkeep import Upkeep
from bitfleet._edge.blob import read
from bitfleet._edge.blob.versions import version_of
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.broker import BrokerSettings, connected
from bitfleet._edge.link.frames import Frame, pack_frame
from bitfleet._edge.link.topics import Topics
from bitfleet._gateway.config import Config as GatewayConfig
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.outputs.messages import MessageCodec
from bitfleet._gateway.routing.catalog import Catalog
from bitfleet._gateway.routing.router import Router
from bitfleet._gateway.routing.served_model import ServedModel
from bitfleet._gateway.traffic import LinkInfo, Uplink
from bitfleet.data import read_for
from bitfleet.demo import GATEWAY_ID, RECORDINGS, Busy, Say, demo_services
from bitfleet.demo.wearers import DAY_S, UNTAUGHT, Wearer, repertoire, wearers

MAX_DEVICES = 200

_PAST_S = 8 * DAY_S  # a week of whole days before yesterday's end, whatever the time of day
_PAST_SPACING_S, _PAST_PER_FRAME = 60, 20
_LIVE_SPACING_S = 2.0
_NETWORK_SERVER = "the-things-stack"


@contextmanager
def demo_console(devices: int, listen: str, say: Say, busy: Busy) -> Iterator[tuple[Console, Callable[[float], None]]]:
    """A running console, and the function that makes the devices send for some seconds."""
    if devices > MAX_DEVICES:
        raise BitfleetError(f"with --console the demo has at most {MAX_DEVICES} devices, since each gets a history")
    config = Config(listen=listen, broker=BrokerSettings(protocol="3.1.1"))  # amqtt does not speak MQTT 5
    training = ["--relabel", f"{UNTAUGHT}=", "--false-alarms", "0.1"]
    with ExitStack() as stack:
        gateway_settings = f'[[lorawan]]\nserver = "{_NETWORK_SERVER}"'
        blob, broker = stack.enter_context(demo_services(training, gateway_settings, say, busy))
        (model, data), now = read(blob), time.time()
        served = ServedModel(blob.stem, model, version_of(data))
        config = replace(config, store=str(blob.with_name("store")), models=blob.parent)
        with busy("Simulating a week of history."), open_site(config, now - _PAST_S) as site:
            codes = repertoire(model, read_for(model, [RECORDINGS], labelled=True))
            fleet = wearers(devices, codes, now, site.calendar.start_of(site.calendar.day_of(now)))
            _simulate_past(site, served, fleet, now)
        learner = next(wearer.name for wearer in fleet if wearer.special_at(now) == UNTAUGHT)
        say(f"{learner} is doing an exercise that the model was not taught: the {UNTAUGHT}.")
        say("Find its group under Episodes, label it, and teach it.")
        console, client = stack.enter_context(Console(config, broker).running()), stack.enter_context(connected(broker))
        yield console, lambda seconds: _send_live(client, served, fleet, seconds)


def _frame(served: ServedModel, wearer: Wearer, times: list[float], **header: int) -> bytes:
    frame = Frame(served.codec.code_kind, served.encoder_id, 0, b"".join(map(wearer.code_at, times)))
    return pack_frame(frame._replace(saturated=times[-1] >= wearer.saturates_at, **header))  # type: ignore[arg-type]


def _link(wearer: Wearer) -> LinkInfo:
    if wearer.battery is None:
        return LinkInfo("mqtt")
    return LinkInfo(_NETWORK_SERVER, -70 - sum(wearer.name.encode()) * 7 % 48, 7.5, 7)


def _simulate_past(site: Site, served: ServedModel, fleet: list[Wearer], now: float) -> None:
    """Pass the past through the gateway's router and the console's recorder, on a clock of its own."""
    settings, event_log = GatewayConfig(id=GATEWAY_ID), EventLog()
    router, codec = Router(settings, Catalog({served.name: [served]}), event_log), MessageCodec(settings, event_log)
    period_s = _PAST_SPACING_S * _PAST_PER_FRAME
    for seq, ago_s in enumerate(range(_PAST_S, -1, -period_s)):
        moment = now - ago_s
        times = [moment - steps * _PAST_SPACING_S for steps in reversed(range(_PAST_PER_FRAME))]
        uplinks = []
        for wearer in (wearer for wearer in fleet if moment < wearer.dies_at):
            frame = _frame(served, wearer, times, seq=seq, spacing_ms=1000 * _PAST_SPACING_S)
            uplinks.append(Uplink(wearer.name, frame, moment, _link(wearer)))
            router.table.note_battery(
                wearer.name, wearer.battery and min(round(wearer.battery + 3 * ago_s / DAY_S), 100)
            )
        records = router.route(uplinks, moment).records
        router.table.sweep(moment)
        for message in codec.serialise(records + router.table.take_due(len(fleet), moment)):
            site.recorder.receive(message.topic, message.payload, moment)
        site.alarms.tick({}, moment)
        if seq % (DAY_S // period_s) == 0:
            site.writes.commit()
    site.save_statuses()
    site.writes.commit()
    site.database.set("simulated_until", str(now))
    Upkeep(site).merge(now)


def _send_live(client: Client, served: ServedModel, fleet: list[Wearer], seconds: float) -> None:
    """Each device sends a window in its turn. Those with a battery level come as a network server's uplinks."""
    started, alive = time.monotonic(), [wearer for wearer in fleet if wearer.dies_at > time.time()] or fleet
    for turn in count():
        if (due_s := turn * _LIVE_SPACING_S / len(alive)) >= seconds:
            return
        time.sleep(max(started + due_s - time.monotonic(), 0))
        wearer = alive[turn % len(alive)]
        frame, link = _frame(served, wearer, [time.time()], seq=turn // len(alive), boot=1), _link(wearer)
        if wearer.battery is None:
            client.publish(Topics().up(wearer.name), frame, qos=1)
            continue
        uplink = {
            "frm_payload": base64.b64encode(frame).decode(),
            "received_at": datetime.now(UTC).isoformat(),
            "rx_metadata": [{"rssi": link.rssi, "snr": link.snr}],
            "settings": {"data_rate": {"lora": {"spreading_factor": link.spreading_factor}}},
            "last_battery_percentage": {"value": round(wearer.battery)},
        }
        message = {"end_device_ids": {"device_id": wearer.name}, "uplink_message": uplink}
        client.publish(f"v3/demo/devices/{wearer.name}/up", json.dumps(message), qos=1)
