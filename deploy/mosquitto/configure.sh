#!/bin/sh
# The part of install.sh that prepares this machine's broker.
#
#   configure.sh PASSWORD_FILE [--secure-broker]
#
# The file console-password, if there is one beside PASSWORD_FILE, has the console's password.
# A broker that was here first has other clients, so it keeps its listeners, logins and ACL.
set -eu

here=$(dirname "$0")
password_file=$1
console_password_file=$(dirname "$1")/console-password
secure=${2:-}
etc=/etc/mosquitto
full_conf=$etc/conf.d/bitfleet.conf
queue_conf=$etc/conf.d/bitfleet-queue.conf
# The SHA-256 of each earlier release's ACL. A file that matches one has not been edited.
released_acls=4361a38596e8009e424c66a012815333d637408420ced8c79d11e0882dcd5562

# shellcheck source=deploy/common.sh
. "$here/../common.sh"

# Prints the settings in these files, without comments or blank lines.
read_settings() {
    cat "$@" | tr -d '\r' | awk 'NF && $1 !~ /^#/ { $1 = $1; print }'
}

# Prints the broker's settings, except for those that this script added.
owners_settings() {
    read_settings "$etc/mosquitto.conf"
    read_settings "$etc/mosquitto.conf" | sed -n 's/^include_dir //p' | while read -r folder; do
        for file in "$folder"/*.conf; do
            [ ! -e "$file" ] || [ "$(realpath "$file")" = "$queue_conf" ] || read_settings "$file"
        done
    done
}

# Searches the owner's settings with these arguments to grep, for whole lines.
has_setting() {
    owners_settings | grep -Ex "$@" >/dev/null
}

reads_conf_d() {
    has_setting "include_dir $etc/conf.d/?"
}

# Whether the broker has only the kinds of setting that its package comes with.
is_stock() {
    reads_conf_d && ! has_setting -v 'persistence true|(pid_file|persistence_location|log_dest|include_dir) .*'
}

# Restarts the broker to apply a new file. If it does not start, the file is removed and the broker started without it.
restart_with() {
    if has_systemd && ! systemctl restart mosquitto; then
        rm "$1"
        systemctl reset-failed mosquitto # its own retries may have used up systemd's limit on starts
        systemctl restart mosquitto || fail "mosquitto does not start, with or without $1. See: journalctl -u mosquitto"
        fail "mosquitto did not start with $1, and runs without it again. See: journalctl -u mosquitto"
    fi
}

# mosquitto warns that later versions will refuse an ACL or a password file that it does not own.
install_acl() {
    install -m 640 -o mosquitto -g mosquitto "$here/bitfleet.acl" "$etc/bitfleet.acl"
}

# Gives a user the password in a file, unless it has one. It is hashed in place, so it never appears on a command line.
add_login() {
    if [ ! -e "$2" ] || grep -qs "^$1:" "$etc/bitfleet.passwd"; then
        return
    fi
    printf '%s:%s\n' "$1" "$(cat "$2")" | install -m 600 /dev/stdin "$etc/bitfleet.new"
    mosquitto_passwd -U "$etc/bitfleet.new"
    [ -e "$etc/bitfleet.passwd" ] || install -m 640 -o mosquitto -g mosquitto /dev/null "$etc/bitfleet.passwd"
    cat "$etc/bitfleet.new" >>"$etc/bitfleet.passwd"
    rm "$etc/bitfleet.new"
}

secure_broker() {
    [ -e "$etc/bitfleet.acl" ] || install_acl
    add_login gateway "$password_file"
    add_login console "$console_password_file"
    install -m 644 "$here/bitfleet.conf" "$full_conf"
    restart_with "$full_conf"
    rm -f "$queue_conf"
}

upgrade_acl() {
    if cmp -s "$here/bitfleet.acl" "$etc/bitfleet.acl"; then
        return
    elif ! echo "$released_acls" | grep -qw "$(sha256sum <"$etc/bitfleet.acl" | cut -d ' ' -f 1)"; then
        echo "$etc/bitfleet.acl has been edited, so it was kept. Compare it with $here/bitfleet.acl."
    elif grep -qs '^operator:' "$etc/bitfleet.passwd"; then
        echo "$etc/bitfleet.acl was kept, since the new one would let the existing login 'operator' command devices."
        echo "Delete that login with mosquitto_passwd -D, and run this again."
    else
        install_acl
    fi
}

# By default mosquitto queues 1,000 messages for a client that is away, and drops the rest.
lengthen_queue() {
    if [ -e "$queue_conf" ] || has_setting 'max_queued_.*'; then
        return
    elif ! reads_conf_d; then
        echo "To keep frames while the gateway is down, copy the max_queued settings of $here/bitfleet.conf."
        return
    fi
    grep '^max_queued_' "$here/bitfleet.conf" | install -m 644 /dev/stdin "$queue_conf"
    # Only a restart applies them, and a broker whose settings were edited might not start again.
    if is_stock && has_systemd && systemctl is-active --quiet mosquitto; then
        restart_with "$queue_conf"
    else
        echo "To keep frames while the gateway is down, apply $queue_conf with: sudo systemctl restart mosquitto"
    fi
}

if ! is_installed mosquitto; then
    if [ -n "$(ss -Hltn 'sport = :1883')" ]; then
        [ -z "$secure" ] || fail "--secure-broker needs Debian's mosquitto, but another broker listens on port 1883"
        echo "A broker already listens on port 1883, so mosquitto was not installed."
        exit
    fi
    install_packages mosquitto
    ! is_stock || secure=yes # a package that was removed may have left its settings
fi

if [ -e "$full_conf" ]; then
    [ ! -e "$etc/bitfleet.acl" ] || upgrade_acl
    add_login console "$console_password_file"
    ! has_systemd || systemctl try-reload-or-restart mosquitto || true # the next line reports a failure
    ! has_systemd || systemctl start mosquitto ||
        fail "mosquitto does not start. If it has listeners or logins of its own, remove $full_conf and restart it"
elif [ -n "$secure" ]; then
    is_stock || fail "mosquitto has settings of its own, which --secure-broker could break; run this without it"
    secure_broker
else
    echo "mosquitto was here first, so it keeps its listeners and logins. See \"An existing broker\" in docs/deploy.md."
    lengthen_queue
fi
