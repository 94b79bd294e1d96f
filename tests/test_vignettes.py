"""Every worked analysis runs as written, away from the checkout."""

import re
import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]


@pytest.mark.filterwarnings("ignore::causalmatch.exceptions.CausalMatchWarning")
@pytest.mark.parametrize("script", sorted((ROOT / "vignettes").glob("*.py")), ids=lambda path: path.name)
def test_a_vignette_runs_and_prints_numbers(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
    pyplot.close("all")
    printed = capsys.readouterr().out
    assert re.search(r"\d\.\d", printed)
    assert not re.search(r"\bnan\b", printed)
