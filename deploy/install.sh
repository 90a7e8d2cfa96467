#!/bin/sh
# Installs or upgrades the gateway and the console on 64-bit Raspberry Pi OS or Debian, 12 or later. It is safe to rerun.
#
#   sudo deploy/install.sh [--no-broker | --secure-broker] [--no-console] [WHEEL]
#
# Each run builds a new environment, and switches to it only after it has accepted your settings and models. Your
# settings, passwords and spool are never overwritten. It succeeds only once the gateway has connected to its broker.
set -eu
umask 022

here=$(cd "$(dirname "$0")" && pwd)
source=$(dirname "$here")
broker_option=
with_console=yes
home=/opt/bitfleet
etc=/etc/bitfleet
connect_timeout_s=60

# shellcheck source=deploy/common.sh
. "$here/common.sh"

# A unit's own report: "online" or "offline", and then its problems.
status() {
    systemctl show --property StatusText --value "$1"
}

wait_until_online() {
    for _ in $(seq $connect_timeout_s); do
        if systemctl is-active --quiet "$1" && status "$1" | grep -q '^online'; then
            return
        fi
        sleep 1
    done
    return 1
}

new_password() {
    head -c 24 /dev/urandom | base64
}

# The console has its own user, settings and login at the broker. It owns the models' folders, so that it can teach.
prepare_console() {
    user=bitfleet-console
    id $user >/dev/null 2>&1 || useradd --system --gid bitfleet --home-dir /nonexistent --shell /usr/sbin/nologin $user
    install -d -m 700 -o $user -g bitfleet /var/lib/$user /var/cache/$user
    find "$etc/models" -type d -exec chown -h $user {} +
    [ -e "$etc/console.toml" ] || install -m 600 -o $user "$here/console.toml" "$etc/console.toml"
    [ -e "$etc/console-password" ] || new_password | install -m 600 -o $user /dev/stdin "$etc/console-password"
}

# The first link is made here, since one that the service printed would stay in its log.
install_console() {
    if [ ! -e /etc/systemd/system/bitfleet-console.service ]; then
        link=$(cd / && runuser -u bitfleet-console -- "$release/bin/bitfleet" console --config "$etc/console.toml" --link admin)
        echo "To sign in to the console, open this link. Keep it as you would a password: $link"
    fi
    install -m 644 "$here/bitfleet-console.service" /etc/systemd/system/bitfleet-console.service
    has_systemd || return 0
    systemctl daemon-reload
    systemctl enable bitfleet-console
    if ! systemctl restart bitfleet-console || ! wait_until_online bitfleet-console; then
        cat >&2 <<MESSAGE
install.sh: the console did not come online, and keeps trying. It reports: $(status bitfleet-console)
  Its log:                 journalctl -u bitfleet-console
  Its broker and login:    $etc/console.toml and $etc/console-password
  The permissions needed:  the user "console" in $here/mosquitto/bitfleet.acl
MESSAGE
    fi
}

for argument; do
    case $argument in
    --no-broker | --secure-broker) broker_option=$argument ;;
    --no-console) with_console= ;;
    *.whl) source=$(realpath -e "$argument") ;;
    *) fail "usage: install.sh [--no-broker | --secure-broker] [--no-console] [WHEEL]" ;;
    esac
done
[ "$(id -u)" = 0 ] || fail "run this with sudo"
[ "$(getconf LONG_BIT)" = 64 ] || fail "numba needs a 64-bit system, and this one has 32 bits"

install_packages python3-venv iproute2

id bitfleet >/dev/null 2>&1 || useradd --system --user-group --home-dir /nonexistent --shell /usr/sbin/nologin bitfleet
install -d "$home/releases" "$etc" "$etc/models"
install -d -o bitfleet -g bitfleet /var/cache/bitfleet
install -d -m 750 -o bitfleet -g bitfleet /var/lib/bitfleet
[ -e "$etc/gateway.toml" ] || install -m 644 "$here/gateway.toml" "$etc/gateway.toml"
[ -e "$etc/password" ] || new_password | install -m 640 -g bitfleet /dev/stdin "$etc/password"
[ -z "$with_console" ] || prepare_console
[ "$broker_option" = --no-broker ] || "$here/mosquitto/configure.sh" "$etc/password" "$broker_option"

release=$(mktemp -d "$home/releases/$(date -u +%Y%m%d-%H%M%S)-XXXX")
trap '[ "$(readlink "$home/current")" = "$release" ] || rm -rf "$release"' EXIT
chmod 755 "$release"
/usr/bin/python3 -m venv "$release"
# A driver that was added by hand would be lost at the next upgrade.
! grep -Eqs '^ *store *= *.postgres' "$etc/console.toml" || source="${source}[postgresql]"
# Since Debian 13, /tmp is in memory, and on a board with 512 MB it is too small for the wheels.
mkdir "$release/tmp"
TMPDIR=$release/tmp "$release/bin/pip" install --quiet --no-cache-dir --constraint "$here/../constraints.txt" "$source"
rm -r "$release/tmp"
# This also compiles the kernels, so the service starts without that delay.
(
    cd /
    set -a
    # shellcheck source=/dev/null
    [ ! -e "$etc/environment" ] || . "$etc/environment"
    export NUMBA_CACHE_DIR=/var/cache/bitfleet STATE_DIRECTORY=/var/lib/bitfleet
    runuser -u bitfleet -- "$release/bin/bitfleet" gateway --config "$etc/gateway.toml" --check
) || fail "the new release does not accept $etc/gateway.toml or a model; the installed gateway is unchanged"

previous=$(readlink "$home/current" || true)
sync
ln -sfn "$release" "$home/next"
mv -T "$home/next" "$home/current"
ln -sfn "$home/current/bin/bitfleet" /usr/local/bin/bitfleet
install -m 644 "$here/bitfleet.service" /etc/systemd/system/bitfleet.service

if ! has_systemd; then
    [ -z "$with_console" ] || install_console
    echo "The files are in place, but systemd is not running, so nothing was started or checked."
    echo "Once it is, run: sudo systemctl enable --now bitfleet${with_console:+ bitfleet-console}"
    exit
fi
systemctl daemon-reload
systemctl enable bitfleet
echo "Starting the gateway, and waiting up to $connect_timeout_s s for it to connect."
if ! systemctl restart bitfleet || ! wait_until_online bitfleet; then
    cat >&2 <<MESSAGE
install.sh: the gateway did not come online, and keeps trying. It reports: $(status bitfleet)
  Its log:                 journalctl -u bitfleet
  Its broker and login:    $etc/gateway.toml and $etc/password
  The permissions needed:  the user "gateway" in $here/mosquitto/bitfleet.acl
  After a change:          sudo systemctl restart bitfleet
MESSAGE
    [ -z "$previous" ] || echo "  To go back:              sudo ln -sfn $previous $home/current, and restart it" >&2
    exit 1
fi

[ -z "$with_console" ] || install_console

# Only now are older releases removed, so that failed upgrades never remove the last one that worked.
for old in "$home"/releases/*; do
    [ "$old" = "$release" ] || [ "$old" = "$previous" ] || rm -rf "$old"
done
echo "Installed. The gateway reports: $(status bitfleet)"
echo "Copy .bfm files to $etc/models, and follow the log with: journalctl -fu bitfleet"
