import os
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_every_kernel_that_serves_gives_the_same_answers_on_an_emulated_raspberry_pi(debian, need, run, tmp_path):
    need("qemu-aarch64-static")
    environment = os.environ | {"PYTHON": sys.executable, "AARCH64_ROOT": str(tmp_path)}
    assert "messages are the same" in run(Path(__file__).parents[1] / "gateway/aarch64.sh", env=environment)
