"""`bitfleet inspect`."""

from bitfleet.cli.output import JsonFlag, ModelPath, emit, say

_MAX_LISTED_CHANNELS = 16


def inspect(model: ModelPath, as_json: JsonFlag = False) -> None:
    """Show a model's input and classes, and the flash, RAM and instructions that a device needs for it."""
    from bitfleet import inspection

    info = inspection.inspect(model)
    if as_json:
        emit(vars(info))
        return
    say(f"Encoder {info.encoder_id:#06x}: {info.features} features, {info.bits} bits per window")
    if len(info.code) > 1:
        say("Bits: " + ", ".join(f"{count} of {part}" for part, count in info.code.items()))
    rate = f" at {info.rate_hz:g} Hz" if info.rate_hz else ""
    windows = "one row per example" if info.window == 1 else f"windows of {info.window} samples{rate}, hop {info.hop}"
    say(f"Input: {len(info.ranges)} channels, {windows}")
    for number, (low, high) in enumerate(info.ranges if len(info.ranges) <= _MAX_LISTED_CHANNELS else []):
        say(f"  {info.channels[number] if info.channels else number + 1}: {low:.6g} to {high:.6g}")
    if unread := info.unread_channels:
        listed = ", ".join(unread) if len(unread) <= _MAX_LISTED_CHANNELS else f"{len(unread):,} channels"
        say(f"Never read: {listed}. A device may leave such a sensor off, and push any value within its range")
    say("Front end, with the measurements that it keeps:")
    for words, count in info.front_end.items():
        say(f"  {count:5,}  {words}")
    say(f"Classes: {', '.join(map(str, info.classes))}")
    say(f"Classifier: {info.lookups:.4g} look-ups per window")
    for line in info.tree:
        say(f"  {line}")
    say(f"Flash: {info.bytes:,} bytes")
    for name, size in info.sections.items():
        say(f"  {name:18}{size:11,}  {size / info.bytes:4.0%}")
    say(f"RAM: {info.ram_bytes:,} bytes ({info.window_bytes:,} hold the window), and {info.stack_bytes} of stack")
    say(f"Instructions: about {info.instructions:,} a window on a Cortex-M0+, from samples to a label")
    for name, count in info.stages.items():
        say(f"  {name:18}{count:11,}  {count / info.instructions:4.0%}")
    if info.gateway_sections:
        sizes = ", ".join(f"{name} {size:,}" for name, size in info.gateway_sections.items())
        say(f"Only on the gateway: {sizes} bytes")
    if info.false_alarms is not None:
        say(f"Novelty: set for {info.false_alarms:.1%} false alarms")
    for sentence in info.blind_spots:
        say(sentence)
