"""What moves, what happens when a worker dies, and how tasks behave on a worker."""

import gc
import os
import pickle
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import SchedulerPlugin
from threadpoolctl import threadpool_info, threadpool_limits

import causalmatch as cm
from causalmatch.api.models import report_of
from causalmatch.distributed.matrix import DaskMatrix
from causalmatch.distributed.workers import Workers
from causalmatch.exceptions import DataError
from causalmatch.learners import blend, kernels
from causalmatch.methods import space
from causalmatch.methods.tilting import CandidateLists
from causalmatch.parallel import progress, thread_count

pytestmark = pytest.mark.filterwarnings("ignore::causalmatch.exceptions.CausalMatchWarning")


def draw(n_rows, n_columns):
    rng = np.random.default_rng(2)
    exog = da.random.default_rng(1).normal(size=(n_rows, n_columns), chunks=(n_rows // 4, -1))
    return rng.normal(size=n_rows), exog, rng.random(n_rows) < 0.1


@pytest.fixture
def received(client, monkeypatch):
    """The size of everything that the client fetches."""
    sizes, gather = [], client._gather

    async def measured(*args, **kwargs):
        values = await gather(*args, **kwargs)
        sizes.append(len(pickle.dumps(values)))
        return values

    monkeypatch.setattr(client, "_gather", measured)
    return sizes


def test_every_port_is_on_the_loopback(client):
    processes = [psutil.Process(pid) for pid in [os.getpid(), *client.run(os.getpid).values()]]
    sockets = [each for process in processes for each in process.net_connections() if each.status == "LISTEN"]
    assert len({process.pid for process in processes}) == 3
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def test_neither_covariates_nor_codes_come_back(client, received, monkeypatch):
    """A row has 1,024 bytes of each. Its matches, scalars and the solver's scores take less than that."""
    # The fits' samples have bounds, which would take in all of so few rows.
    monkeypatch.setattr("causalmatch.diagnostics.overlap.ROWS_PER_ARM", (100, 100))
    monkeypatch.setattr("causalmatch.methods.tilting.SKETCHED_LINKS", 200)
    monkeypatch.setattr(kernels, "PILOT_ROWS", 100)
    monkeypatch.setattr(blend, "JUDGING_ROWS", 100)
    y, exog, treatment = draw(12_000, 128)
    design = cm.Design(exog, treatment, representation=cm.RHPT(n_bits=8192), estimand="att", client=client)
    design.estimate(y, estimator="difference").summary()
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(len(y)) % 40}}
    design.estimate(y, estimator=cm.BiasCorrected("ridge"), **clustered)
    design.balance()
    used = sum(received)
    assert used < exog.nbytes

    codes = report_of(design).weighted.study.space.pools[0].shards[0].codes
    for fetch in (lambda: client.compute(exog).result(), lambda: client.gather(codes.partitions.futures)):
        received.clear()
        fetch()
        assert used + sum(received) > exog.nbytes


def test_tasks_start_no_threads_and_show_no_bars(client):
    def observe():
        with patch("sys.stderr.isatty", return_value=True):
            bar = progress(label="Searching", total=2)
        return {each["num_threads"] for each in threadpool_info()}, thread_count(None), bar.disable

    def allow(n_threads):
        # On a thread that then ends, because threadpoolctl obeys only the thread that last set a limit.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(threadpool_limits, n_threads, "blas")
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    # As on a worker that was started without a nanny, which would have set the limit to one.
    assert list(client.run(allow, 2).values()) == [{2}, {2}]
    assert Workers(client).submit(observe).result() == ({1}, 1, True)
    client.run(allow, 1)


def test_a_design_that_is_let_go_frees_the_cluster(cluster, client):
    def settled_tasks(expected):
        gc.collect()
        deadline = time.monotonic() + 20
        while set(cluster.scheduler.tasks.copy()) - expected and time.monotonic() < deadline:
            time.sleep(0.05)
        return set(cluster.scheduler.tasks.copy()) - expected

    before = set(cluster.scheduler.tasks.copy())
    y, exog, treatment = draw(100, 2)
    design = cm.Design(exog, treatment, representation="euclidean", client=client)
    design.estimate(y, estimator="difference")
    assert set(cluster.scheduler.tasks.copy()) - before
    del design
    assert not settled_tasks(before)


class KillOnce(SchedulerPlugin):
    """Kills a worker's process when the first search is done, and counts the tasks that finish."""

    def __init__(self, pid):
        self.victim, self.finished = psutil.Process(pid), Counter()

    def transition(self, key, start, finish, *args, **kwargs):
        if (start, finish) == ("processing", "memory"):
            self.finished[key] += 1
            if self.victim and "causalmatch_search" in key:
                self.victim = self.victim.kill()


def test_a_worker_lost_in_mid_search(cluster, client, assert_same):
    y, exog, treatment = draw(2_000, 6)
    values = exog.compute(scheduler="synchronous")
    options = {"representation": cm.RHPT(n_bits=256), "n_neighbors": 2}
    uploaded = cm.Design(values, treatment, client=client, **options)
    unseeded = exog.map_blocks(lambda block: np.random.default_rng().random(block.shape))
    fickle = cm.Design(unseeded, treatment, client=client, **options)
    partitions = report_of(fickle).weighted.cohort.covariates.matrix.partitions.futures
    # A copy on the other worker would outlive the loss.
    client.replicate(partitions, n=1)
    (victim,) = min(client.who_has(partitions).values(), key=len)

    killer = KillOnce(client.run(os.getpid)[victim])
    cluster.scheduler.add_plugin(killer, name="killer")
    try:
        remote = cm.Matching(y, exog, treatment, client=client, **options).fit(estimator="difference")
    finally:
        cluster.scheduler.remove_plugin("killer")
    assert victim not in client.nthreads()
    assert max(killer.finished.values()) > 1, "nothing had to be computed again"

    local = cm.Matching(y, values, treatment, **options).fit(estimator="difference")
    assert_same(remote, local)
    # These codes were made from rows in memory before the loss, and the standard error searches them again.
    assert_same(uploaded.estimate(y, estimator="difference"), local)
    with pytest.raises(DataError, match="computed it again with other values"):
        fickle.balance()
    client.wait_for_workers(2)


@pytest.fixture
def shortlists(monkeypatch):
    monkeypatch.setattr(space, "FEWEST_PAIRS_TO_SHORTLIST", 0)
    monkeypatch.setattr(space, "FEWEST_DONORS_PER_PLACE", 0)
    monkeypatch.setattr(space, "SHORTEST_SHORTLIST", 0)
    monkeypatch.setattr(space, "SHORTLISTED_PER_CANDIDATE", 1)


def test_balancing_fetches_no_row_of_covariates(client):
    _, exog, treatment = draw(400, 3)

    class Watched(cm.Balanced):
        def design(self, study, *, rng):
            assert isinstance(study.exog, DaskMatrix)
            with patch.object(DaskMatrix, "take_rows", side_effect=AssertionError("Rows were fetched.")):
                return super().design(study, rng=rng)

    design = cm.Design(exog, treatment, estimand="att", method=Watched(), client=client)
    assert design.balance()["smd_after"].abs().max() < 0.05


def test_no_task_answers_for_more_queries_than_a_merge_can_hold(client, assert_same, shortlists, monkeypatch):
    exog, treatment = np.random.default_rng(0).normal(size=(75, 3)), np.arange(75) < 25
    options, results, answers = (
        {"estimand": "att", "method": cm.Balanced(n_candidates=5)},
        Workers.results,
        [],
    )

    def watched(workers, futures, label=None):
        values = list(results(workers, futures, label))
        answers.extend(len(each.counts) for each in values if label == "Searching")
        return iter(values)

    monkeypatch.setattr("causalmatch.distributed.pools.ANSWERED_AT_ONCE", 50)
    monkeypatch.setattr(Workers, "results", watched)
    assert_same(cm.Design(exog, treatment, client=client, **options), cm.Design(exog, treatment, **options))
    assert answers == [10, 10, 5]


def test_workers_lost_in_mid_balancing_and_before_the_estimate(client, assert_same, shortlists, monkeypatch):
    y, exog, treatment = draw(600, 6)
    options = {"estimand": "att", "method": cm.Balanced(n_candidates=12)}
    local = cm.Design(exog.compute(scheduler="synchronous"), treatment, **options)
    step, lost = CandidateLists._newton_step, []

    def lose_holder(futures):
        """Kill the only worker that holds one of these values."""
        client.wait_for_workers(2)
        client.replicate(futures, n=1)
        (victim,) = min(client.who_has(futures).values(), key=lambda holders: len(holders) != 1)
        psutil.Process(client.run(os.getpid)[victim]).kill()
        lost.append(victim)

    def interrupted(lists, *args):
        if not lost:
            lose_holder(lists.features._matrix.partitions.futures)
        return step(lists, *args)

    monkeypatch.setattr(CandidateLists, "_newton_step", interrupted)
    remote = cm.Design(exog, treatment, client=client, **options)
    lose_holder(report_of(remote).weighted.study.space.pools[0].shards[0].codes.partitions.futures)
    ridge = cm.BiasCorrected("ridge")
    assert_same(remote.estimate(y, estimator=ridge), local.estimate(y, estimator=ridge))
    # Half of the new rows repeat old ones, which a shortlist must count once.
    new = np.vstack(
        [exog[:40].compute(scheduler="synchronous"), np.random.default_rng(0).normal(size=(40, 6))]
    )
    assert_same(remote.extend(new, treatment[:80]), local.extend(new, treatment[:80]))
    assert "shortlist" in remote.method.describe()
    assert len(set(lost) - set(client.nthreads())) == 2
    client.wait_for_workers(2)
