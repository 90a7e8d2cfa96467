"""What both the pages and the API list from the store, as plain values. docs/console-reference.md has their keys."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from sqlalchemy import select

from bitfleet._console.alarms.alarm import Alarm
from bitfleet._console.fleet import Device
from bitfleet._console.site import Site
from bitfleet._console.store import tables
from bitfleet._console.teaching.episodes import unlabelled_groups


def events(site: Site, device: Device, before: float, limit: int) -> list[dict[str, Any]]:
    """A device's events before a time, newest first. Those of one moment stay together, even beyond the limit."""
    table = tables.events
    query = select(table).where(table.c.device == device.id, table.c.time_ms < round(1000 * before))
    query = query.order_by(table.c.time_ms.desc())
    with site.database.reading() as connection:
        last_ms = connection.scalar(query.with_only_columns(table.c.time_ms).offset(limit - 1).limit(1))
        rows = connection.execute(query.where(table.c.time_ms >= (last_ms or 0))).all()
    return [
        {"time": row.time_ms / 1000, "kind": row.kind, "text": row.text}
        | {"model": site.fleet.series[row.series][1].model if row.series else None}
        for row in rows
    ]


def open_alarms(site: Site) -> list[dict[str, Any]]:
    """Those that nobody has acknowledged come first, and then the newest."""
    with site.lock:
        alarms = sorted(site.alarms.open, key=lambda alarm: (alarm.acknowledged is not None, -alarm.opened))
        return list(map(_fields, alarms))


def closed_alarms(site: Site, limit: int) -> list[dict[str, Any]]:
    table = tables.alarms
    query = select(table.c.fields).where(table.c.closed.is_not(None)).order_by(table.c.closed.desc()).limit(limit)
    with site.database.reading() as connection:
        alarms = {fields["id"]: fields for fields in connection.scalars(query)}
    with site.lock:
        alarms |= {alarm.id: _fields(alarm) for alarm in site.alarms.remembered if alarm.closed or alarm.id in alarms}
    return sorted((each for each in alarms.values() if each["closed"]), key=lambda each: -each["closed"])[:limit]


def _fields(alarm: Alarm) -> dict[str, Any]:
    return {name: getattr(alarm, name) for name in Alarm.__slots__}  # `asdict` is too slow for a whole fleet's alarms


def rules(site: Site) -> list[dict[str, Any]]:
    with site.lock:
        return [{"id": number} | asdict(rule) for number, rule in site.alarms.rules.items()]


def episode_groups(site: Site) -> list[dict[str, Any]]:
    with site.database.reading() as connection:
        groups = unlabelled_groups(connection)
    with site.lock:
        labels = {number: label for label, number in site.fleet.labels.items()}
    return [
        {
            "model": group.model,
            "nearest": labels[group.labels.most_common(1)[0][0]],
            "centre": group.centre.astype(float).round(2).tolist(),
            "episodes": [
                {"device": site.fleet.series[episode.series][0].name, "start": episode.start, "end": episode.end}
                | {"novelty": episode.novelty}
                for episode in group.episodes
            ],
        }
        for group in groups
    ]


def annotations(site: Site, limit: int, series: int | None = None) -> list[dict[str, Any]]:
    """The newest annotations, of one series or of all."""
    table = tables.annotations
    query = select(*table.c["id", "series", "start", "end", "label", "count"]).order_by(table.c.id.desc()).limit(limit)
    with site.database.reading() as connection:
        rows = connection.execute(query if series is None else query.filter_by(series=series)).all()
    return [
        {"id": number, "device": site.fleet.series[own][0].name, "model": site.fleet.series[own][1].model}
        | {"start": start, "end": end, "label": label, "windows": count}
        for number, own, start, end, label, count in rows
    ]


def models(site: Site) -> list[dict[str, Any]]:
    """Each model that is in the folder, or that gives a device its state."""
    with site.lock:
        in_use = Counter(
            (series.model, series.version)
            for device, series in site.fleet.series.values()
            if series.state and not device.is_removed
        )
    files, progress, described = site.models.files, site.models.progress, []
    for name in sorted({*files, *(model for model, _ in in_use)}):
        file, untaught = files.get(name), Counter[str]()
        for row in site.models.untaught(name) if file else ():
            untaught[row.label] += row.size
        versions = (
            [{key: value for key, value in each.items() if key != "path"} for each in file.versions] if file else []
        )
        described.append(
            {
                "model": name,
                "versions": versions,
                "error": file and file.error,
                "devices": {version: count for (model, version), count in in_use.items() if model == name},
                "untaught": dict(untaught),
                "teaching": progress.describe() if progress and progress.model == name else None,
                "candidate": site.models.candidate(name),
            }
        )
    return described
