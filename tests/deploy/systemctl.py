"""A stand-in for systemctl in the temporary root. It runs the real mosquitto, gateway and console.

Like systemd, it starts a unit's `ExecStart` as the unit's user, and keeps the last `STATUS=` that the process sent.
"""

import configparser
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

UNITS = {name: f"/etc/systemd/system/{name}.service" for name in ("bitfleet", "bitfleet-console")}
UNITS["mosquitto"] = "/lib/systemd/system/mosquitto.service"


def is_active(unit):
    return Path(f"/run/{unit}.pid").exists()


def send(unit, number):
    if is_active(unit):
        os.kill(int(Path(f"/run/{unit}.pid").read_text()), number)


def supervise(unit):
    """Run the unit until it exits, and keep its process id and its status in files."""
    parser = configparser.ConfigParser(strict=False, interpolation=None)
    parser.read(UNITS[unit])
    service, pid_file = parser["Service"], Path(f"/run/{unit}.pid")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifications:
        notifications.bind(f"\0{unit}{os.getpid()}")
        notifications.settimeout(0.02)
        environment = {"NOTIFY_SOCKET": f"@{unit}{os.getpid()}", "NUMBA_CACHE_DIR": "/var/cache/bitfleet"}
        identity = {"user": service.get("User"), "group": service.get("Group"), "extra_groups": []}
        process = subprocess.Popen(service["ExecStart"].split(), env=environment, **identity)
        while process.poll() is None:
            try:
                lines = notifications.recv(4096).decode().splitlines()
            except TimeoutError:
                continue
            for line in lines:
                if line.startswith("STATUS="):
                    Path(f"/run/{unit}.status").write_text(line.removeprefix("STATUS="))
            if not pid_file.exists():
                pid_file.write_text(str(process.pid))
    pid_file.unlink(missing_ok=True)


def start(unit):
    """Whether the unit has sent its first notification, and not exited before that."""
    if not is_active(unit):
        Path(f"/run/{unit}.status").write_text("")
        with Path(f"/run/{unit}.log").open("a") as log:
            supervisor = subprocess.Popen([sys.executable, __file__, "supervise", unit], stdout=log, stderr=log)
        while not is_active(unit) and supervisor.poll() is None:
            time.sleep(0.01)
    return is_active(unit)


def stop(unit):
    send(unit, signal.SIGTERM)
    while is_active(unit):
        time.sleep(0.01)


match sys.argv[1:]:
    case ["supervise", unit]:
        supervise(unit)
    case ["start", unit]:
        sys.exit(not start(unit))
    case ["restart", unit]:
        stop(unit)
        sys.exit(not start(unit))
    case ["try-reload-or-restart", unit]:
        send(unit, signal.SIGHUP)
    case ["daemon-reload"] | ["enable" | "reset-failed", _]:
        pass
    case unknown:
        sys.exit(f"the stand-in for systemctl does not know {unknown}")
