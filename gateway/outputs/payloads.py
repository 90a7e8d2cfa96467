"""The fields of the published payloads, as docs/topics.md specifies them.

A new process restores its devices from the retained statuses and states, so those two can also be read back. The
fields that release 0.1.0 did not publish may be absent. Both end with `gateway`, by which a gateway knows its own
without decoding them.
"""

from typing import Any, TypeAlias

from bitfleet._edge.link import statuses
from bitfleet._edge.link.device_facts import read_facts
from bitfleet._edge.link.frames import FrameKind
from bitfleet._gateway.routing.records import DeviceState, DeviceStatus, FrameResult, Reported, StateEvent
from bitfleet._gateway.routing.sequence import Checkpoint
from bitfleet._gateway.traffic import LinkInfo, type_text

Fields: TypeAlias = dict[str, Any]


def result_fields(result: FrameResult) -> Fields:
    times, labels, confidences, novelties = result.times, result.labels, result.confidences, result.novelties
    fields: Fields = {
        "device": result.device,
        "model": result.model,
        "seq": result.seq,
        "boot": result.boot,
        "time": times[-1],
        "label": labels[-1],
        "confidence": confidences and confidences[-1],
        "saturated": result.saturated,
    }
    if novelties:
        fields["novelty"] = novelties[-1]
    if len(labels) > 1:
        fields["labels"], fields["times"] = labels, times
        fields["confidences"] = confidences or [None] * len(labels)
        if novelties:
            fields["novelties"] = novelties
    fields["duplicate"], fields["late"], fields["time_uncertain"] = result.duplicate, result.late, result.time_uncertain
    fields["version"], fields["encoder"] = result.version, result.encoder
    if result.codes:
        fields["codes"] = result.codes
    return fields


def event_fields(event: StateEvent) -> Fields:
    fields = _label_fields(event.state)
    fields["previous"], fields["time"] = event.previous, event.time
    return fields


def state_fields(state: DeviceState, gateway_id: str) -> Fields:
    fields = _label_fields(state)
    fields["last_seen"], fields["encoder"], fields["gateway"] = state.last_seen, f"{state.encoder_id:04x}", gateway_id
    return fields


def _label_fields(state: DeviceState) -> Fields:
    return {
        "device": state.device,
        "model": state.model,
        "seq": state.seq,
        "boot": state.boot,
        "label": state.label,
        "unfamiliar": state.unfamiliar,
        "lapsed": state.lapsed,
        "since": state.since,
        "time_uncertain": state.time_uncertain,
        "version": state.version,
    }


def status_fields(status: DeviceStatus, gateway_id: str) -> Fields:
    return {
        "device": status.device,
        "status": "online" if status.online else "offline",
        "last_seen": round(status.last_seen, 3),
        "frames": status.frames,
        "lost": status.lost,
        "duplicates": status.duplicates,
        "reboots": status.reboots,
        "encoder": None if status.encoder_id is None else f"{status.encoder_id:04x}",
        "models": status.models,
        "link": status.link and {key: value for key, value in status.link._asdict().items() if value is not None},
        "problem": status.problem,
        "interval_s": status.interval_s and round(status.interval_s, 3),
        "heartbeat_s": status.heartbeat_s,
        "frame_type": status.frame_type and type_text(status.frame_type),
        "checkpoint": status.checkpoint and status.checkpoint._asdict(),
        **({} if status.battery is None else {"battery": status.battery}),
        **_reported_fields(status),
        "gateway": gateway_id,
    }


def _reported_fields(status: DeviceStatus) -> Fields:
    if not (reported := status.reported):
        return {"needs_cable": True} if status.needs_cable else {}
    downlinks = reported.downlinks and reported.downlinks._asdict()
    return reported._asdict() | {"downlinks": downlinks, "report": reported.report.hex(), "needs_cable": False}


def read_state(device: str, model: str, fields: Fields) -> DeviceState:
    """The inverse of `state_fields`. Any client may have written the payload, so a bad value raises an error."""
    label, unfamiliar, since = statuses.read_state(fields)
    return DeviceState(
        device=device,
        model=model,
        version=str(fields.get("version", "")),
        label=label,
        unfamiliar=unfamiliar,
        since=since,
        time_uncertain=bool(fields.get("time_uncertain")),
        seq=_count(fields["seq"]),
        boot=_count(fields["boot"]),
        last_seen=statuses.number(fields["last_seen"]),
        encoder_id=_encoder_id(fields["encoder"]),
        lapsed=bool(fields.get("lapsed")),
    )


def read_status(device: str, fields: Fields) -> DeviceStatus:
    """The inverse of `status_fields`. Any client may have written the payload, so a bad value raises an error."""
    status = statuses.read_status(fields)
    encoder_id = None if fields["encoder"] is None else _encoder_id(fields["encoder"])
    # Every model that has an encoder reads its raw frames, so those stand in for a type that is not stated.
    kind, _, frame_id = str(fields.get("frame_type") or f"raw {fields['encoder']}").partition(" ")
    checkpoint, models = fields.get("checkpoint"), dict(fields.get("models", {}))
    return DeviceStatus(
        device=device,
        online=status.online,
        last_seen=status.last_seen,
        frames=status.frames,
        lost=status.lost,
        duplicates=_count(fields["duplicates"]),
        reboots=status.reboots,
        checkpoint=Checkpoint(*(_count(checkpoint[name]) for name in Checkpoint._fields)) if checkpoint else None,
        frame_type=None if encoder_id is None else (FrameKind[kind.upper()], _encoder_id(frame_id)),
        encoder_id=encoder_id,
        models={str(name): str(version) for name, version in models.items()},
        link=LinkInfo(**fields["link"]) if fields["link"] else None,
        problem=status.problem,
        interval_s=status.interval_s,
        heartbeat_s=status.heartbeat_s,
        battery=status.battery,
        reported=_read_reported(fields) if "report" in fields else None,
        needs_cable=bool(fields["needs_cable"]) if "needs_cable" in fields else None,
    )


def _read_reported(fields: Fields) -> Reported:
    facts, report = read_facts(fields), bytes.fromhex(fields["report"])
    versions = facts.firmware, fields.get("runtime"), facts.model_version
    return Reported(*versions, facts.settings, facts.wanted, fields.get("bounds"), facts.downlinks, report)


def _count(value: Any) -> int:
    return int(statuses.number(value))


def _encoder_id(value: Any) -> int:
    return int(value[:4], 16)
