"""A fake gateway, a console with no broker and no clock, a console's process, and a webhook's receiver."""

import json
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
from brokers import free_port, wait_until

import bitfleet
from bitfleet._console.config import Config
from bitfleet._console.site import open_site
from bitfleet._console.upkeep import Upkeep
from bitfleet._console.web import queries
from bitfleet._edge.link.fetched import FetchedSample, pack_sample
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame, write_raw
from bitfleet._edge.link.orders import pack_order
from bitfleet._edge.link.progress import ProgressPage, pack_page
from bitfleet._edge.link.topics import Topics

DAY, HOUR = 86_400, 3600
MONDAY = datetime(2026, 3, 2, tzinfo=UTC).timestamp()
ENCODER, VERSION = "1a2b", "5d41402a"
REPORTED = {
    "models": {"m": VERSION},
    "firmware": "1.4.0",
    "model_version": VERSION,
    "settings": {"period_s": 300.0, "per_frame": 1, "send": "bits", "heartbeat_s": 0},
    "bounds": {"period_s": [60, 3600], "per_frame": [1, 8], "heartbeat_s": [0, 3600], "send": ["bits", "label"]},
    "downlinks": {"max_bytes": 51, "per_day": 10, "radio_gateway": "roof", "duty_s": 1.0},
    "interval_s": 300,
}
"""The fields in the status of a device that takes downlinks."""
BROWSER_OPTIONS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def codes_like(kind, count, seed=0, flips=0.08):
    """Codes of 64 bits, in hex, that differ from one pattern for each `kind` in a few bits."""
    pattern = np.random.default_rng(list(kind.encode())).random(64) < 0.5
    noise = np.random.default_rng(seed).random((count, 64)) < flips
    return [code.tobytes().hex() for code in np.packbits(pattern ^ noise, axis=1)]


class FakeGateway:
    """Writes the messages of docs/topics.md, and hands each to `publish(topic, payload)`."""

    def __init__(self, publish, name="barn", prefix="bitfleet"):
        self.publish, self.name, self.topics, self.seqs = publish, name, Topics(prefix), {}

    def result(self, device, time, label="walk", **fields):
        self.seqs[device] = seq = fields.get("seq", self.seqs.get(device, -1) + 1)
        payload = {"seq": seq, "boot": 0, "time": time, "label": label, "confidence": 0.9, "novelty": 0.4}
        payload |= {"version": VERSION, "encoder": ENCODER, "codes": f"{seq:016x}"}
        self.publish(self.topics.result(device, "m"), json.dumps(payload | fields).encode())

    def windows(self, device, start, count, label="walk", *, step=60, like=None, novelty=0.4, **fields):
        """Evenly spaced windows, 60 to a frame. Returns the time at which the next is due."""
        codes = codes_like(like or label, count, seed=int(start))
        for first in range(0, count, 60):
            times = [start + step * number for number in range(first, min(first + 60, count))]
            lists = {"times": times, "labels": [label] * len(times), "novelties": [novelty] * len(times)}
            self.result(device, times[-1], label, codes="".join(codes[first : first + 60]), **lists, **fields)
        return start + step * count

    def state(self, device, since, label="walk", **fields):
        """An event, and the state that follows it."""
        payload = {"label": label, "unfamiliar": label == "unknown", "since": since, "version": VERSION} | fields
        for topic in self.topics.event(device, "m", label), self.topics.state(device, "m"):
            self.publish(topic, json.dumps(payload).encode())

    def status(self, device, last_seen, status="online", **fields):
        payload = {"status": status, "last_seen": last_seen, "gateway": self.name, "link": {"via": "mqtt"}}
        self.publish(self.topics.status(device), json.dumps(payload | fields).encode())

    def announce(self, status):
        self.publish(self.topics.gateway_status(self.name), status.encode())

    def order(self, order):
        self.publish(self.topics.order(order.id), pack_order(order))

    def progress(self, order_id, devices, revision=0, page=0, pages=1):
        payload = pack_page(ProgressPage(revision, pages, None, devices))
        self.publish(self.topics.progress(self.name, order_id, page), payload)

    def sample(self, device, time, counts, number=0, order="0000000a", **fields):
        """`counts` are shaped (samples, channels). A channel's value is (count + 256) / 1024."""
        frame, width = pack_frame(Frame(FrameKind.RAW, 1, 0, write_raw(np.asarray(counts), 50))), len(counts[0])
        signal = [f"c{index}" for index in range(width)], [2**-10] * width, [256] * width, len(counts)
        sample = FetchedSample(device, order, number, time, False, "m", VERSION, frame, *signal)._replace(**fields)
        self.publish(self.topics.sample(device, order, number), pack_sample(sample))

    def episode(self, device, start, like, count=20, step=60):
        """A stretch of unfamiliar windows, and the familiar ones that end it."""
        self.state(device, start, "unknown")
        end = self.windows(device, start, count, like=like, novelty=1.5, step=step)
        self.windows(device, end, 3, step=step)
        self.state(device, end + 2 * step)


class SiteRig:
    """All of a console but its threads, on a fake clock. `sent` has the title and body of each message."""

    def __init__(self, store, now=MONDAY, **settings):
        self.config, self.now, self.sent = Config(str(store), **{"time_zone": "UTC"} | settings), now, []
        self.gateway, self._stack = FakeGateway(self.receive), ExitStack()
        self.restart()

    def restart(self, **settings):
        """Start again, with only what has been committed."""
        self.close()
        self.config = replace(self.config, **settings)
        self.site = self._stack.enter_context(open_site(self.config, self.now))
        self.site.alarms._digests._send = lambda title, body, *_: self.sent.append((title, body))
        self.upkeep = Upkeep(self.site)

    def close(self):
        self._stack.close()

    def receive(self, topic, payload):
        self.site.recorder.receive(topic, payload, self.now)

    def wait(self, seconds, step=1):
        for _ in range(round(seconds / step)):
            self.now += step
            self.site.tick(self.now)

    def keep_up(self):
        self.site.writes.commit()
        self.upkeep.run_once(self.now)
        self.wait(1)

    def merge(self):
        self.site.writes.commit()
        self.upkeep.merge(self.now)

    def history(self, **options):
        self.site.writes.commit()
        return bitfleet.history(store=self.config.store, **options)

    def seconds(self, **options):
        """The seconds of each label, over all devices and days."""
        seconds = {}
        for total in self.history(**options).totals:
            seconds[total.label] = seconds.get(total.label, 0) + total.seconds
        return seconds

    def alarms(self):
        return sorted((alarm["kind"], alarm["subject"]) for alarm in queries.open_alarms(self.site))


def eventually(condition, what="the console"):
    """Like `wait_until`, for a long wait in which each look is a request that takes CPU time from the work."""
    return wait_until(condition, what, period_s=0.1)


def api_client(link):
    url, _, token = link.partition("/login?token=")
    return httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False)


class ConsoleProcess:
    """`bitfleet console` in a process of its own, which keeps its port when it is started again."""

    def __init__(self, folder, broker, store, settings="commit_s = 0.05", wrapper=()):
        (config := folder / "console.toml").write_text(settings)
        self.log, self.process, self.api = folder / "console.log", None, None
        options = "--config", config, "--broker", broker.url, "--store", store, "--listen", f"127.0.0.1:{free_port()}"
        self.command = list(map(str, [*wrapper, sys.executable, "-m", "bitfleet", "console", *options]))

    def start(self):
        with self.log.open("w") as output:
            self.process = subprocess.Popen(self.command, stdout=output, stderr=output)
        wait_until(lambda: "http://" in self.log.read_text() or self.process.poll() is not None, "the console")
        assert self.process.poll() is None, self.log.read_text()
        if not self.api:
            self.link = next(word for word in self.log.read_text().split() if "token=" in word)
            self.api = api_client(self.link)
        wait_until(lambda: "connected to" in self.log.read_text(), "the console's subscription")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def windows(self):
        return self.api.get("/api/history").json()["windows"]


@contextmanager
def webhook():
    """A receiver on loopback. It lists in `taken` the messages that it takes, and refuses them while `is_down`.

    Like a chat service, it also refuses a long one, and one with a word that it dislikes.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            is_refused = server.is_down or len(body) > 4500 or b"disliked" in body
            (server.refused if is_refused else server.taken).append(json.loads(body))
            self.send_response(500 if is_refused else 200)
            self.end_headers()
            self.wfile.write(self.path.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.taken, server.refused, server.is_down = [], [], False
        server.url = f"json://user:s3cret-word@127.0.0.1:{server.server_port}/s3cret-path"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def minutes_ago(minutes):
    return round(time.time()) - 60 * minutes
