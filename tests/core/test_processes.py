import os
import subprocess
import sys
from pathlib import Path

import pytest

from ravla import RavlaError
from ravla.core.processes import worker_pool


@pytest.mark.parametrize("env", ["metaworld/drawer-open-v3", "examples.planar_arm:make"])
def test_triton_is_loaded_before_a_simulator_can_draw(env, tmp_path):
    (tmp_path / "triton.py").write_text("import sys; print('mujoco' in sys.modules)")
    script = f"from ravla.sim import make_simulator; make_simulator({env!r}).close()"
    variables, root = os.environ | {"PYTHONPATH": str(tmp_path)}, Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", script], env=variables, cwd=root, text=True) == "False\n"


def test_a_worker_that_dies_gives_a_message():
    with pytest.raises(RavlaError, match="worker process died"), worker_pool(1) as pool:
        pool.submit(os._exit, 1).result()
