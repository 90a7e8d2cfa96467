# shellcheck shell=sh
# Functions that install.sh and mosquitto/configure.sh share.

fail() {
    echo "install.sh: $*" >&2
    exit 2
}

has_systemd() {
    [ -d /run/systemd/system ]
}

is_installed() {
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

install_packages() {
    for package; do
        if ! is_installed "$package"; then
            apt-get update -q
            DEBIAN_FRONTEND=noninteractive apt-get install -qy "$package"
        fi
    done
}
