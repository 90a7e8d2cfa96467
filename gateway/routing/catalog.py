"""The models being served, and which of them read a frame. A catalog is immutable; a reload makes a new one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from bitfleet._edge.inference.model import Classes
from bitfleet._gateway.routing.served_model import ServedModel
from bitfleet._gateway.traffic import FrameType

NO_MODEL = "no model that reads"  # how the problem of a device without a model starts


class Route(NamedTuple):
    """A model that reads one type of frame, and the classes that such a frame can get."""

    served: ServedModel
    frame_type: FrameType
    classes: Classes


@dataclass(frozen=True)
class Catalog:
    versions: Mapping[str, Sequence[ServedModel]] = field(default_factory=dict)
    """Each model's versions by its name, newest first. There are none if its file could not be loaded."""

    @cached_property
    def routes(self) -> dict[FrameType, list[Route]]:
        """For each type of frame, the newest version of every model that reads it."""
        routes: dict[FrameType, list[Route]] = {}
        for versions in self.versions.values():
            newest = {frame_type: served for served in reversed(versions) for frame_type in served.codec.digests}
            for frame_type, served in newest.items():
                routes.setdefault(frame_type, []).append(Route(served, frame_type, served.codec.classes(*frame_type)))
        return routes

    @cached_property
    def served(self) -> list[ServedModel]:
        """The versions in use: each model's newest, and the earlier ones that read frames which no later one does."""
        in_use = {route.served for routes in self.routes.values() for route in routes}
        return [served for versions in self.versions.values() for served in versions if served in in_use]

    def routes_for(self, device: str, frame_type: FrameType | None) -> dict[str, Route]:
        """The routes of one device's frames, by the model's name."""
        routes = self.routes.get(frame_type, ()) if frame_type else ()
        return {route.served.name: route for route in routes if route.served.accepts(device)}

    def describe_lack(self, frame_type: FrameType) -> str:
        """Why a device's frames of this type get no result."""
        kind, frame_id = frame_type
        lack = "is set for this device" if frame_type in self.routes else "is loaded"
        return f"{NO_MODEL} {kind.name.lower()} frames of id {frame_id:04x} {lack}; they wait in the spool"

    def describe(self, served: ServedModel) -> str:
        earlier = "" if served is self.versions[served.name][0] else ", for sensors that were flashed earlier"
        details = f"encoder {served.encoder_id:04x}, {len(served.model.classes)} classes"
        return f"{served.name!r}: version {served.version}, {details}{earlier}"
