"""Validates a configuration without connecting to anything."""

from typing import NamedTuple

from bitfleet._edge.link.broker import Login
from bitfleet._gateway.config import Config
from bitfleet._gateway.model_watcher import load_initial_files, unused_settings


class GatewayCheck(NamedTuple):
    plan: list[str]  # what the gateway would do
    warnings: list[str]  # what looks like a mistake, but may be intended


def check(config: Config) -> GatewayCheck:
    """Raise BitfleetError for anything that would keep the gateway or one of its models from serving."""
    broker = config.results_broker()
    files = load_initial_files(config, strict=True)
    catalog = files.catalog
    plan = [f"gateway {config.id!r}: frames and results under {config.prefix}/ on {broker}"]
    if config.failover:
        plan.append(f"failover among {', '.join(config.failover)}, with client ids that start with {config.session}")
    plan += [f"serial port {serial.port} at {serial.baud} baud" for serial in config.serial]
    for lorawan in config.lorawan:
        plan.append(f"{lorawan.server} on {lorawan.broker.resolve(Login()) if lorawan.broker else broker}")
    for served in catalog.served:
        plan += [f"model {catalog.describe(served)}", *(f"  {sentence}" for sentence in served.model.blind_spots())]
    plan.append(f"spool {config.spool_file}")
    warnings = files.warnings + unused_settings(config, catalog)
    warnings += [
        f"the serial port {serial.port} does not exist" for serial in config.serial if not serial.port.exists()
    ]
    if not catalog.served:
        warnings.append("there is no model yet")
    return GatewayCheck(plan, warnings)
