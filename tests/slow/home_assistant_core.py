"""Runs Home Assistant's core with its MQTT integration, and writes its entities to a file whenever one changes.

Usage: home_assistant_core.py FOLDER BROKER_PORT

It runs on Home Assistant's own Python. The web server is left out, since it looks for a route to the internet.
"""

import asyncio
import json
import logging
import sys
from pathlib import Path

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.const import EVENT_STATE_CHANGED
from homeassistant.helpers import device_registry, entity_registry


def allow_only_loopback(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto", "socket.getaddrinfo"):
        address = arguments if event == "socket.getaddrinfo" else arguments[1]
        if address[0] != "127.0.0.1" and address != ("", 0):  # paho binds to the latter before it connects
            raise PermissionError(f"{event} for {address}")


async def main(folder, port):
    (folder / "configuration.yaml").write_text("")
    hass = core.HomeAssistant(str(folder))
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    assert await bootstrap.async_load_base_functionality(hass)
    hass.config.components.add("http")
    hass.config.components.add("file_upload")

    @core.callback
    def write_entities(_event):
        entities, devices = {}, device_registry.async_get(hass)
        for entry in entity_registry.async_get(hass).entities.values():
            if state := hass.states.get(entry.entity_id):
                entities[f"{devices.async_get(entry.device_id).name}/{entry.original_name}"] = state.as_dict()
        (folder / "entities.new").write_text(json.dumps(entities))
        (folder / "entities.new").replace(folder / "entities.json")

    hass.bus.async_listen(EVENT_STATE_CHANGED, write_entities)
    await hass.async_start()
    flow = await hass.config_entries.flow.async_init("mqtt", context={"source": config_entries.SOURCE_USER})
    answers = {"broker": "127.0.0.1", "port": port, "other_settings": {"set_client_cert": False, "set_ca_cert": "off"}}
    outcome = await hass.config_entries.flow.async_configure(flow["flow_id"], answers)
    assert outcome["type"] == "create_entry", outcome["errors"]
    await asyncio.Event().wait()


if __name__ == "__main__":
    sys.addaudithook(allow_only_loopback)
    logging.basicConfig(level=logging.WARNING)
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2])))
