"""The Python half of the bridge, and the set-up, where there is no R."""

import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hatchling.builders.wheel import WheelBuilder

import causalmatch as cm
from causalmatch.rbridge import operations
from causalmatch.rbridge.components import RFunctions

ROOT = Path(__file__).parents[2]


def test_the_bridge_imports_without_rpy2():
    code = (
        "import sys; sys.modules['rpy2'] = None; import causalmatch.rbridge as bridge; print(bridge.to_r(1))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError: The bridge to R needs R and rpy2" in done.stderr


def test_the_wheel_carries_the_r_package(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    names = set(zipfile.ZipFile(wheel).namelist())
    sources = [ROOT / "r/DESCRIPTION", ROOT / "r/NAMESPACE", *(ROOT / "r/R").iterdir()]
    assert {f"causalmatch/rbridge/{path.relative_to(ROOT).as_posix()}" for path in sources} <= names


def test_r_is_never_called_from_another_thread():
    calls = []
    representation = RFunctions(calls.append, "euclidean")
    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(representation.fit, np.eye(2), np.array([0, 1]), rng=np.random.default_rng(0))
    with pytest.raises(cm.PluginError, match="main thread"):
        fitting.result()
    assert calls == []


@pytest.mark.parametrize(("ci", "status"), [("", 0), ("true", 1)])
def test_with_no_r_the_set_up_says_what_it_skipped(tmp_path, ci, status):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "dirname").symlink_to(shutil.which("dirname"))
    command = [shutil.which("bash"), tmp_path / "scripts/with-r.sh", "never-run"]
    done = subprocess.run(command, env={"PATH": str(tmp_path), "CI": ci}, capture_output=True, text=True)
    assert done.returncode == status
    assert "Skipped the R package's tests" in done.stderr


def test_advice_is_spelled_for_r_and_users_text_is_not(monkeypatch):
    def refused():
        cm.Design({"replace=True, np.log1p": [0, 1, np.inf, 3]}, [0, 1, 0, 1])

    monkeypatch.setitem(operations.OPERATIONS, "refused", refused)
    message = operations.run("refused", {"type": "list", "names": [], "items": []})["error"]["message"]
    assert "'replace=True, np.log1p' (1 row)" in message
    assert "Replace them with finite ones, or with NA and" in message
    with pytest.raises(cm.DataError, match="or with NaN and"):
        refused()
