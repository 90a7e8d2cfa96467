"""Building an Arduino sketch."""

from c_scripts import run


def build_for_uno(need, sketch, build, *options, flags=""):
    build.mkdir()
    paths = "-hardware", "/usr/share/arduino/hardware", "-hardware", "/usr/share/arduino-builder", "-tools", "/usr/bin"
    flags += " -DDECIMAL_DIG=__DECIMAL_DIG__"  # Debian 12's core needs it
    options += "-prefs", f"compiler.cpp.extra_flags={flags}", "-fqbn", "arduino:avr:uno", "-build-path", build
    run(need("arduino-builder"), *paths, *options, sketch / f"{sketch.name}.ino")
    return build / f"{sketch.name}.ino.elf"
