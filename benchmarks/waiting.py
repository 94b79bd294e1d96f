"""What a user waits for: the import, the compilation in a first fit, and a default ATT with its summary on ACIC.

python -m benchmarks.waiting --data FOLDER --baseline CHECKOUT

CHECKOUT holds another commit, as `git worktree add CHECKOUT eb80617` makes it. `Rscript` must find dbarts. Times are
CPU seconds on one thread. The contestants take turns, so that a busy spell slows them alike.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.acic import N_SETTINGS, competition
from benchmarks.trees import fit_in_r

HERE = Path(__file__).parents[1]
IMPORT = "import time; start = time.process_time(); {}; print(time.process_time() - start)"
# Prints the seconds spent in the compiler, then those of a fit on each setting that it reads.
FITS = """
import sys, time, warnings
import numpy as np, pandas as pd
from numba.core import event
import causalmatch as cm

warnings.simplefilter("ignore")
exog, arrays = pd.read_csv(sys.argv[1] + "/x.csv"), dict(np.load(sys.argv[1] + "/settings.npz"))

def fit(setting):
    start = time.process_time()
    endog, treatment = (arrays[name][0, setting].astype(float) for name in "yz")
    str(cm.Matching(endog, exog, treatment, estimand="att", n_jobs=1).fit().summary())
    return time.process_time() - start

class Compiler(event.Listener):
    depth = seconds = 0
    def on_start(self, _):
        self.seconds -= time.process_time() * (self.depth == 0)
        self.depth += 1
    def on_end(self, _):
        self.depth -= 1
        self.seconds += time.process_time() * (self.depth == 0)

event.register("numba:compile", compiler := Compiler())
fit(0)
print(compiler.seconds, flush=True)
for line in sys.stdin:
    print(fit(int(line)), flush=True)
"""


def start(checkout: Path, code: str, *arguments: object, **variables: str) -> subprocess.Popen:
    """A fresh Python on one thread, which imports the package from `checkout`."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | variables
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(
        command,
        cwd=checkout,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        bufsize=1,
    )


def import_seconds(checkout: Path, statement: str) -> float:
    """The time of one statement in a fresh Python."""
    return float(start(checkout, IMPORT.format(statement)).communicate()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of benchmark data")
    parser.add_argument("--baseline", type=Path, required=True, help="a checkout of another commit")
    parser.add_argument("--settings", type=int, default=8, help="how many, evenly spaced")
    options = parser.parse_args()
    checkouts, rows = {"this": HERE, "baseline": options.baseline}, []

    for _ in range(3):
        peer = import_seconds(HERE, "import pandas")
        for statement in ("import causalmatch", "from causalmatch import Matching"):
            ours = {name: import_seconds(path, statement) for name, path in checkouts.items()}
            rows.append({"task": f"{statement} (peer: import pandas)", **ours, "peer": peer})

    exog, arrays = competition(options.data)
    dummies, folder = pd.get_dummies(exog).to_numpy(float), options.data.resolve() / "acic2016"
    with tempfile.TemporaryDirectory() as cache:
        fitters = {
            name: start(path, FITS, folder, NUMBA_CACHE_DIR=f"{cache}/{name}")
            for name, path in checkouts.items()
        }
        rows.append(
            {"task": "compilation"} | {name: float(each.stdout.readline()) for name, each in fitters.items()}
        )
        for setting in np.linspace(0, N_SETTINGS - 1, options.settings).astype(int):
            endog, treatment = (arrays[name][0, setting].astype(float) for name in "yz")
            row = {"task": "fit and summary (peer: dbarts)"}
            for name, fitter in fitters.items():
                print(setting, file=fitter.stdin)
                row[name] = float(fitter.stdout.readline())
            rows.append(
                row | {"peer": fit_in_r("dbarts-att", endog, dummies, treatment, dummies[:0], 0).seconds}
            )
        for fitter in fitters.values():
            fitter.communicate()

    table = pd.DataFrame(rows).groupby("task", sort=False).mean()
    ratios = table[["baseline", "peer"]].rdiv(table["this"], axis=0).add_prefix("this / ")
    print(table.join(ratios).round(2).to_string())


if __name__ == "__main__":
    main()
