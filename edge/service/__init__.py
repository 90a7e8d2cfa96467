"""What the gateway and the console share as services: settings, lasting connections, the log, signals and systemd."""
