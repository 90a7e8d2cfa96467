"""Time every feature through every interface: python -m benchmarks DATA_FOLDER

docs/speed.md has the results. Run the other benchmarks by name.
"""

import subprocess
import sys
from pathlib import Path

WITHOUT_DATA = "commands", "scaling", "shapes", "reading", "gateway", "console"
WITH_DATA = "speed", "counted", "borders", "fleet"


def main(folder: str = "") -> None:
    has_data = bool(folder) and Path(folder).is_dir()
    for name in WITHOUT_DATA + WITH_DATA * has_data:
        print(f"\n## python -m benchmarks.{name}", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *[folder] * (name in WITH_DATA)], check=True)
    if not has_data:
        print(f"\nSkipped, because they need the public data sets (see docs/accuracy.md): {', '.join(WITH_DATA)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
