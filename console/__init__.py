"""The console: history, alarms and teaching in a browser. It learns all that it knows over MQTT.

`subscriber` reads the broker and hands each message to `recorder`, which updates the `fleet` and the `alarms` in memory
and queues writes for the `store`. `upkeep` does the slow work on the `history`, `web` serves the page and the API, and
`service` runs each on its own thread. numba is loaded only by the child processes of `teaching`.
"""
