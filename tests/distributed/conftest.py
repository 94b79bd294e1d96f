import logging

import dask
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from causalmatch.distributed import matrix

# Dask's watch over itself takes a good part of the time of such small tasks, and goes on after these tests.
NO_MONITORING = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.worker.memory.monitor-interval": "1h",
}


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(matrix, "FEWEST_ROWS", 40)


@pytest.fixture(scope="session")
def cluster():
    with (
        dask.config.set(NO_MONITORING),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


@pytest.fixture(scope="session")
def client(cluster):
    # Not the default client, so that work which forgets to use it fails.
    with Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="session")
def data():
    """Discrete covariates, so that twins and ties lie in every partition. One level occurs only at the end."""
    rng, n = np.random.default_rng(5), 600
    frame = pd.DataFrame(
        {
            "age": rng.integers(20, 32, n).astype(float),
            "visits": rng.poisson(1.0, n).astype(float),
            "sex": rng.choice(["f", "m"], n),
            "region": np.r_[rng.choice(["north", "south"], n - 12), ["west"] * 12],
            "site": rng.integers(4, size=n),
            "survey": rng.uniform(0.5, 2, n),
        },
        index=1000 + 3 * np.arange(n),
    )
    frame["treat"] = (rng.random(n) < 0.2 + 0.02 * (frame["age"] - 20)).astype(int)
    frame["y"] = frame["age"] / 4 + frame["visits"] + frame["treat"] + rng.normal(size=n)
    return frame


@pytest.fixture(scope="session")
def assert_same():
    def check(remote, local):
        """Two designs or two results agree."""
        if hasattr(local, "params"):
            np.testing.assert_allclose([remote.params, remote.bse], [local.params, local.bse], rtol=1e-7)
            remote, local = remote.design, local.design
        by_rows = [
            design.pairs().sort_values(["unit", "match"], ignore_index=True) for design in (remote, local)
        ]
        pd.testing.assert_frame_equal(*by_rows, rtol=1e-7, atol=1e-7)

    return check
