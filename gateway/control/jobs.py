"""The gateway's jobs: it takes orders, keeps them with their progress, and removes them a week after they have ended.

Orders and progress are retained on the broker and saved on disk, so either can restore the other.
"""

from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from bitfleet._edge.link.order_cost import DAY_S
from bitfleet._edge.link.orders import Order, pack_order, read_order
from bitfleet._edge.link.progress import ProgressPage, pack_page, read_page
from bitfleet._edge.link.serialisation import MALFORMED
from bitfleet._gateway.config import Config
from bitfleet._gateway.control.images import Images
from bitfleet._gateway.control.job import Job
from bitfleet._gateway.control.rollout_job import RolloutJob
from bitfleet._gateway.control.samples_job import SamplesJob
from bitfleet._gateway.control.settings_job import SettingsJob
from bitfleet._gateway.event_log import EventLog

_KINDS: dict[str, type[Job]] = {"settings": SettingsJob, "samples": SamplesJob, "rollout": RolloutJob}
_KEPT_S = 7 * DAY_S
_MAX_PAGES = 10_000


class Retained(NamedTuple):
    """A retained message to publish. An empty one clears its topic."""

    topic: str
    payload: bytes


class Jobs:
    def __init__(self, config: Config, images: Images, event_log: EventLog) -> None:
        self.by_id: dict[str, Job] = {}  # oldest first
        self.to_publish: list[Retained] = []
        self.to_save: dict[str, bytes] = {}  # by topic; an empty value deletes
        self.changed: list[Job] = []  # those that have come, gone or been revised
        self._images, self._topics, self._gateway_id, self._event_log = images, config.topics, config.id, event_log
        # What the broker has sent since the gateway last connected. It is None once all that is retained has come.
        self._found: dict[str, list[tuple[int, ProgressPage]]] | None = {}
        self._found_orders: set[str] = set()
        self._queued_pages: dict[tuple[Job, int], None] = {}

    def use_images(self, images: Images) -> None:
        self._images = images
        for job in self.by_id.values():
            job.images, job.needs_review = images, True
            job.changed_pages.add(0)

    def receive(self, topic: str, payload: bytes) -> None:
        """Take an order or a page of progress, from the broker or the disk."""
        try:
            if order_id := self._topics.parse_order(topic):
                self._found_orders.add(order_id)
                if payload:
                    self._take(read_order(order_id, payload))
                elif order_id in self.by_id:
                    self._remove(self.by_id[order_id])
            elif payload and (place := self._topics.parse_progress(topic)) and place[2] < _MAX_PAGES:
                gateway_id, order_id, number = place
                if gateway_id == self._gateway_id and self._found is not None:
                    self._found.setdefault(order_id, []).append((number, read_page(payload)))
                elif gateway_id != self._gateway_id and order_id in self.by_id:
                    self.by_id[order_id].adopt(read_page(payload), None)
        except MALFORMED as error:
            self._event_log.incident("bad_order", f"ignored the message on {topic!r}: {error}")

    def restore_saved(self, rows: Mapping[str, bytes]) -> None:
        for topic, payload in rows.items():
            self.receive(topic, payload)
        self.finish_restoring(from_broker=False)
        self.start_restoring()

    def start_restoring(self) -> None:
        """The broker is about to send what it has retained."""
        self._found, self._found_orders = {}, set()

    def finish_restoring(self, *, from_broker: bool) -> None:
        """Adopt the progress that was found. A broker is given back what it has lost."""
        found, self._found = self._found or {}, None
        for order_id, job in list(self.by_id.items()):
            for number, page in found.get(order_id, ()):
                job.adopt(page, number)
            job.changed_pages, job.needs_review = set(range(len(job.pages))), True
            if from_broker and order_id not in self._found_orders:
                if order_id in found:  # the broker has kept its data, so someone has removed the order
                    self._remove(job)
                else:
                    self._publish(job.order)
        for order_id in found.keys() - self.by_id.keys():
            for number, _ in found[order_id]:
                self._clear(self._topics.progress(self._gateway_id, order_id, number))

    def halt(self, job: Job, now: float) -> None:
        """Stop a rollout here, and through the broker at every other gateway."""
        reason, job.halt_reason = job.halt_reason, None
        if job.order.state == "running":
            self._event_log.incident("rollout_halted", f"halted the order {job.order.id}: {reason}")
            self._publish(order := job.order.amended("halted", now, reason))
            self._take(order)

    @property
    def has_due(self) -> bool:
        return bool(self.changed or self._queued_pages) or any(job.needs_review for job in self.by_id.values())

    def queue_progress(self) -> None:
        for job in self.by_id.values():
            for number in sorted(job.changed_pages, reverse=True):  # page 0 says how many there are, so it goes last
                self._queued_pages[job, number] = None
            job.changed_pages.clear()

    def publish_page(self) -> None:
        """Publish and save the next queued page of progress, if there is one."""
        for job, number in list(islice(self._queued_pages, 1)):
            del self._queued_pages[job, number]
            if self.by_id.get(job.order.id) is job:
                topic = self._topics.progress(self._gateway_id, job.order.id, number)
                self.to_save[topic] = payload = pack_page(job.page(number))
                self.to_publish.append(Retained(topic, payload))

    def remove_ended(self, now: float) -> None:
        """A cancelled order stays while an earlier one of its kind does, since that one would otherwise apply again."""
        remaining_kinds = set()
        for job in list(self.by_id.values()):
            order = job.order
            ends = [other.order.created for other in self.by_id.values() if other.order.replaces(order)]
            if order.samples:
                ends.append(max([order.samples.expires, *(job.entry(name).time for name in job.devices)]))
            elif order.state == "cancelled" and order.kind not in remaining_kinds:
                ends.append(order.changed)
            if ends and now - min(ends) > _KEPT_S:
                self.to_publish.append(Retained(self._topics.order(order.id), b""))
                self._remove(job)
            else:
                remaining_kinds.add(order.kind)

    def _take(self, order: Order) -> None:
        if not (job := self.by_id.get(order.id)):
            job = _KINDS[order.kind](order, self._images)
            jobs = sorted([*self.by_id.values(), job], key=lambda each: (each.order.created, each.order.id))
            self.by_id = {each.order.id: each for each in jobs}
        elif order.precedence <= job.order.precedence:
            if order.precedence < job.order.precedence:
                self._publish(job.order)
            return
        elif not order.is_like(job.order):
            raise ValueError("a revision may change only an order's state")
        else:
            job.follow(order)
        status = "is in force" if order.state == "running" else f"is {order.state}"
        self._event_log.info(f"the order {order.id}, of {order.kind} for {order.devices!r}, {status}")
        self.to_save[self._topics.order(order.id)] = pack_order(order)
        self.changed.append(job)

    def _publish(self, order: Order) -> None:
        self.to_publish.append(Retained(self._topics.order(order.id), pack_order(order)))

    def _remove(self, job: Job) -> None:
        order_id = job.order.id
        del self.by_id[order_id]
        self.changed.append(job)
        self.to_save[self._topics.order(order_id)] = b""
        for number, page in enumerate(job.pages):
            self._clear(self._topics.progress(self._gateway_id, order_id, number))
            self.to_publish += [
                Retained(self._topics.sample(name, order_id, index), b"")
                for name, entry in page.items()
                for index in range(entry.windows)
            ]

    def _clear(self, topic: str) -> None:
        self.to_save[topic] = b""
        self.to_publish.append(Retained(topic, b""))
