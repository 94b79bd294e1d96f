"""R's dbarts and grf as peers. `Rscript` must find both."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

PEERS = ("dbarts", "grf")


class Answer(NamedTuple):
    """The effects on the fitted rows and on new ones, the ATE, and R's CPU seconds without its start."""

    ite: np.ndarray
    predicted: np.ndarray
    ate: float
    seconds: float


def fit_in_r(
    peer: str, endog: np.ndarray, exog: np.ndarray, treatment: np.ndarray, new: np.ndarray, seed: int
) -> Answer:
    """BART with 200 trees and 1,000 iterations, or a causal forest at its defaults.

    The peer "dbarts-att" gives no effects on rows, and the ATT in place of the ATE.
    """
    table = pd.concat(
        [pd.DataFrame({"y": endog, "z": treatment * 1}), pd.DataFrame(np.vstack([exog, new]))], axis=1
    )
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(file := Path(folder, "study.csv"), index=False)
        command = ["Rscript", Path(__file__).with_suffix(".R"), peer, file, str(seed)]
        seconds, *effects, ate = map(float, subprocess.check_output(command, text=True).split())
    return Answer(*np.split(np.array(effects), [len(endog)]), ate, seconds)
