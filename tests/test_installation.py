"""What users install is whole, and importing it is light."""

import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--no-cache-dir"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]

MAIN_JOB = """
import numpy as np, causalmatch as cm
rng = np.random.default_rng(0)
x, t = rng.normal(size=(300, 3)), np.arange(300) % 2
results = cm.Matching(x[:, 0] + 2 * t + rng.normal(size=300) / 10, x, t).fit()
results.summary()
print(cm.__file__, results.params["ATE"], sep="\\n")
"""

LIGHT_IMPORT = """
import sys
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    from causalmatch import *
print(len(recorder.buffer), *{"matplotlib", "rpy2", "dask", "distributed"}.intersection(sys.modules))
"""


def output(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job_outside_the_checkout(route, tmp_path):
    if route == "wheel":
        output([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, ROOT])
        (source,) = tmp_path.glob("causalmatch_rhpt-*.whl")
    elif shutil.which("git") and (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("This copy is not a git checkout.")
    site = tmp_path / "site"
    output([*PIP, "install", *OFFLINE, "--target", site, source])
    printed = output(
        [sys.executable, "-c", MAIN_JOB], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}
    )
    location, effect = printed.splitlines()
    assert Path(location).is_relative_to(site)
    assert float(effect) == pytest.approx(2, abs=0.1)


def test_importing_compiles_nothing_and_loads_no_extra(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert output([sys.executable, "-c", LIGHT_IMPORT], env=environment).split() == ["0"]


def test_the_search_loads_without_the_rest():
    code = "import sys, causalmatch as cm; cm.search.Window; print(*sys.modules)"
    assert not {"sklearn", "formulaic", "statsmodels"}.intersection(
        output([sys.executable, "-c", code]).split()
    )


def test_public_modules_are_attributes_of_a_bare_import():
    names = (
        "data.blocks.dense",
        "exceptions.DataError",
        "contracts.Sample",
        "rbridge.to_r",
        "testing.check_method",
    )
    code = "import causalmatch as cm; " + "; ".join(f"print(cm.{name}.__name__)" for name in names)
    assert output([sys.executable, "-c", code]).split() == [name.split(".")[-1] for name in names]


def test_importing_every_name_brings_no_module():
    names = {}
    exec("from causalmatch import *", names)
    assert {"Matching", "__version__"} <= set(names)
    assert [name for name, value in names.items() if inspect.ismodule(value)] == []
