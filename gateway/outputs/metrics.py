"""Serves `/metrics` for Prometheus and `/health` for a supervisor.

No metric has a device as a label, so the number of series does not grow with the fleet.
"""

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bitfleet._edge.link.orders import DEFAULT_MIN_BATTERY
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.outputs.fleet_gauges import FleetGauges


class Gauges(NamedTuple):
    problems: list[str]
    models: int
    devices_online: int
    devices_offline: int
    devices_with_problems: int
    spool_frames: int
    spool_bytes: int
    outbox_messages: int
    fleet: FleetGauges


class _GatewayCollector(Collector):
    def __init__(self, event_log: EventLog, gauges: Callable[[], Gauges]) -> None:
        self._event_log, self._gauges = event_log, gauges

    def collect(self) -> Iterator[Metric]:
        event_log, gauges = self._event_log, self._gauges()
        fleet = gauges.fleet
        yield CounterMetricFamily("bitfleet_frames", "Frames processed, valid or not.", event_log.frames)
        yield CounterMetricFamily("bitfleet_reports", "Frames of reports and uploads.", event_log.reports)
        yield CounterMetricFamily("bitfleet_downlinks", "Downlinks sent to devices.", event_log.downlinks)
        for name, text, labels, counts in (
            ("windows", "Windows classified.", ["model"], event_log.windows),
            ("events", "Changes of state.", ["model", "label"], event_log.events),
            ("incidents", "Frames that got no result, and other failures.", ["reason"], event_log.incidents),
        ):
            yield _filled(CounterMetricFamily(f"bitfleet_{name}", text, labels=labels), counts)
        for name, text, labels, counts in (
            ("devices_by_firmware", "Devices that report each firmware.", ["firmware"], fleet.firmware),
            ("devices_by_version", "Devices that run each version.", ["model", "version"], fleet.model_versions),
            ("order_devices", "The devices of active orders.", ["kind", "state"], fleet.order_devices),
        ):
            yield _filled(GaugeMetricFamily(f"bitfleet_{name}", text, labels=labels), counts)
        for name, text, value in (
            ("healthy", "1 if the health check passes.", not gauges.problems),
            ("models", "Models being served.", gauges.models),
            ("devices_online", "Devices that are online.", gauges.devices_online),
            ("devices_offline", "Devices that have been silent for longer than their timeout.", gauges.devices_offline),
            ("devices_with_problems", "Online devices whose status has a problem.", gauges.devices_with_problems),
            ("spool_frames", "Frames in the spool.", gauges.spool_frames),
            ("spool_bytes", "Size of the frames in the spool.", gauges.spool_bytes),
            ("outbox_messages", "Messages that the broker has not yet acknowledged.", gauges.outbox_messages),
            ("battery_lowest_percent", "The lowest battery level that is known.", fleet.lowest_battery),
            (
                "devices_with_low_battery",
                f"Devices with a battery under {DEFAULT_MIN_BATTERY}%.",
                fleet.low_batteries,
            ),
            ("devices_needing_cable", "Devices that send frames but no reports.", fleet.needing_cables),
            ("rollouts_halted", "Rollouts that have stopped by themselves.", fleet.halted_rollouts),
        ):
            yield GaugeMetricFamily(f"bitfleet_{name}", text, value)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, counts: Mapping[Any, int]) -> Metric:
    for key, count in list(counts.items()):  # a copy, since the gateway's loop is another thread
        family.add_metric([key] if isinstance(key, str) else key, count)
    return family


class MetricsServer(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, address: tuple[str, int], event_log: EventLog, gauges: Callable[[], Gauges]) -> None:
        registry = CollectorRegistry()
        registry.register(_GatewayCollector(event_log, gauges))
        ProcessCollector(registry=registry)

        class MetricsHandler(BaseHTTPRequestHandler):
            timeout = 5

            def do_GET(self) -> None:
                path = self.path.partition("?")[0]
                if path == "/metrics":
                    self._reply(200, CONTENT_TYPE_LATEST, generate_latest(registry))
                elif path == "/health":
                    problems = gauges().problems
                    body = json.dumps({"healthy": not problems, "problems": problems})
                    self._reply(503 if problems else 200, "application/json", body.encode())
                else:
                    self.send_error(404, "try /metrics or /health")

            def log_message(self, *_: object) -> None:
                pass

            def _reply(self, status: int, content_type: str, body: bytes) -> None:
                self.send_response(status)
                self.send_header("Content-Type", content_type)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        super().__init__(address, MetricsHandler)
        self._event_log = event_log
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, _request: object, _address: object) -> None:
        self._event_log.incident("metrics_request", "a request for metrics was interrupted")

    def close(self) -> None:
        self.shutdown()
        self.server_close()
