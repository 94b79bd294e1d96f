"""Plugins are built and installed by pip, into temporary folders that a test puts on the path."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from causalmatch import registry

ROOT = Path(__file__).parents[2]
GUIDE = re.findall(r"```(?:python|toml)\n(.*?)```", (ROOT / "docs/plugins.md").read_text("utf-8"), re.DOTALL)
MODULE, PYPROJECT, TEST, METHOD, ESTIMATOR = GUIDE


def from_guide(folder, name, source):
    project = folder / name
    project.mkdir()
    (project / "pyproject.toml").write_text(PYPROJECT.replace("winsorized", name))
    (project / f"causalmatch_{name}.py").write_text(source)
    return project


def install(target, *projects):
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--no-cache-dir"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, "--target", target, *projects], check=True
    )
    return target


@pytest.fixture(scope="session")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    guide = from_guide(folder, "winsorized", f"{MODULE}\n{METHOD}\n{ESTIMATOR}")
    return {
        "sound": install(folder / "sound", guide, *sorted((ROOT / "plugins").glob("causalmatch-*"))),
        "other": install(folder / "site", from_guide(folder, "other", "")),
    }


@pytest.fixture
def installed(sites, monkeypatch):
    """The plugins of plugins/ and of the guide."""
    monkeypatch.syspath_prepend(sites["sound"])
    registry._entries.cache_clear()
    yield
    registry._entries.cache_clear()


@pytest.fixture
def add_plugin(installed, sites, monkeypatch):
    """Adds the distribution causalmatch-other ahead of them, with the given source as its module."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def add(source):
        (sites["other"] / "causalmatch_other.py").write_text(f"import causalmatch as cm\n{source}")
        monkeypatch.syspath_prepend(sites["other"])

    yield add
    sys.modules.pop("causalmatch_other", None)


@pytest.fixture
def guide_test():
    return TEST
