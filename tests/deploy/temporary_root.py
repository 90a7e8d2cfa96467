"""A throwaway copy of this machine's root, with its own processes and its own loopback, in which to run install.sh.

Every write goes to an overlay in memory. systemctl, apt and the building of the environment are stand-ins.
"""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parent.parent
NAMESPACES = "--mount", "--net"

_MOUNT = """
mount -t tmpfs tmpfs .
cd "$PWD"
mkdir root
for folder; do
    layer=$(mktemp -d -p .)
    mkdir "$layer/upper" "$layer/work"
    mount -t overlay overlay -o "lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work" "root$folder"
done
mount -t proc proc root/proc
mount --rbind /dev root/dev
mount -t tmpfs -o mode=755 tmpfs root/run
ip link set lo up
echo mounted
read -r _
"""

_DEBIAN_MOSQUITTO_CONF = """\
persistence true
persistence_location /var/lib/mosquitto/
log_dest file /var/log/mosquitto/mosquitto.log
include_dir /etc/mosquitto/conf.d
"""

# install.sh asks these two questions hundreds of times, which is too often to start Python.
_SYSTEMCTL = f"""
case $* in
"is-active --quiet $3") test -e "/run/$3.pid" ;;
"show --property StatusText --value $5") cat "/run/$5.status" && echo ;;
*) exec {sys.executable} -S {HERE}/systemctl.py "$@" ;;
esac
"""

_STAND_INS = {
    "systemctl": _SYSTEMCTL,
    "dpkg-query": 'for name; do :; done; [ -e "/run/absent-$name" ] || printf installed',
    "apt-get": '[ "$1" = update ] || { rm "/run/absent-$3" && systemctl start "$3"; }',
    # Waiting is pointless once the broker has refused a service.
    "sleep": "grep -qs refused /run/bitfleet*.status || /bin/sleep 0.5",
}

# The environment that `python3 -m venv` makes here runs this checkout. Its pip needs more room than /tmp has.
_PYTHON = f"""
mkdir "$3/bin"
printf '#!/bin/sh\\necho "$@" >/run/pip-arguments\\nhead -c 2M /dev/zero >"$(mktemp)"' >"$3/bin/pip"
printf '#!/bin/sh\\nPYTHONPATH={PROJECT} exec {sys.executable} -m bitfleet "$@"' >"$3/bin/bitfleet"
chmod +x "$3"/bin/*
"""


class TemporaryRoot:
    def __init__(self, pid, folder):
        namespaces = f"/proc/{pid}/ns"
        self._enter = [
            "nsenter",
            f"--mount={namespaces}/mnt",
            f"--net={namespaces}/net",
            f"--pid={namespaces}/pid_for_children",
            *("chroot", folder / "root"),
        ]

    def run(self, script, *, stdin="", check=True):
        """Run a shell script as root, in the project's folder."""
        completed = subprocess.run(
            [*self._enter, "sh", "-ec", f'cd "{PROJECT}"\n{script}'],
            env={"PATH": "/run/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
            check=False,
        )
        assert not check or completed.returncode == 0, completed.stdout
        return completed

    def write(self, path, text, mode=644):
        self.run(f"install -D -m {mode} /dev/stdin {path}", stdin=text)

    def read(self, path):
        return self.run(f"cat {path}").stdout


@contextmanager
def temporary_root(folder):
    """A Debian with mosquitto's package as it comes, and without bitfleet. Its processes end with the block."""
    # The project and its Python may be on other file systems, and in folders that the gateway's user cannot enter.
    needed = {Path("/"), PROJECT, Path(sys.prefix), Path(sys.base_prefix)}
    command = ["unshare", *NAMESPACES, "--pid", "--kill-child", "sh", "-ec", _MOUNT, "sh", *sorted(needed)]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "mounted\n"
        root = TemporaryRoot(holder.pid, folder)
        parents = {str(parent) for path in needed for parent in path.parents}
        root.run(f"""
            chmod o+x {" ".join(parents)}
            rm -rf /etc/bitfleet /opt/bitfleet /var/lib/bitfleet /etc/mosquitto /var/lib/mosquitto /var/log/mosquitto
            install -d /etc/mosquitto/conf.d /run/systemd/system
            install -d -o mosquitto /var/lib/mosquitto /var/log/mosquitto
        """)
        root.write("/etc/mosquitto/mosquitto.conf", _DEBIAN_MOSQUITTO_CONF)
        for name, script in _STAND_INS.items():
            root.write(f"/run/bin/{name}", f"#!/bin/sh\n{script}\n", 755)
        root.write("/usr/bin/python3", f"#!/bin/sh\n{_PYTHON}", 755)
        yield root
