"""Upgrades, read-only installs, limits on memory, logs, process pools and fits that run at once."""

import io
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
import venv
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from threadpoolctl import threadpool_info, threadpool_limits

import causalmatch as cm
from causalmatch import memory, parallel
from causalmatch.diagnostics import overlap
from causalmatch.exceptions import require_memory
from causalmatch.parallel import one_thread, run_tasks

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--no-cache-dir"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="These limits are those of Linux.")

DISTANCE = """
import numpy as np
from causalmatch.search import hamming_distances, hamming_words
distance = hamming_distances(np.zeros((1, 8), np.uint8), np.eye(1, 8, dtype=np.uint8) * 7).item()
print(distance, len(hamming_words.fill_distances.stats.cache_hits), hamming_words.__file__)
"""

UNDER_LIMITS = """
import resource, numpy as np, pandas as pd, psutil, causalmatch as cm
rng = np.random.default_rng(0)
data = pd.DataFrame(rng.normal(size=(600, 30))).add_prefix("x").assign(t=np.arange(600) % 2)
data = data.assign(**{name: rng.permutation(600) % 200 for name in "abc"})
results = cm.Design(data[["x0"]], data["t"], representation=data["x0"], method="nearest", n_jobs=1).estimate(
    data["x1"], estimator="difference"
)
room, seconds = psutil.Process().memory_info().vms + 2**29, int(sum(psutil.Process().cpu_times()[:2])) + 10
resource.setrlimit(resource.RLIMIT_AS, (room, room))
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
class Hungry:
    def design(self, study, *, rng):
        return np.ones(2**28)
columns = [f"x{j}" for j in range(30)]
for request in (
    lambda: cm.Design.from_formula(f"t ~ ({'+'.join(columns)})**10", data),
    lambda: cm.Design.from_formula(f"t ~ {'*'.join(columns)}", data),
    lambda: cm.Design.from_formula("t ~ C(a) * C(b) * C(c)", data),
    lambda: results.seed_spread(n_seeds=10**9),
    lambda: cm.Design(data[columns], data["t"], representation=cm.RHPT(n_bits=2**26)),
    lambda: cm.Design(data[columns], data["t"], method=Hungry()),
):
    try:
        request()
    except cm.TooLargeError as error:
        print(error)
"""

IN_A_POOL = """
import multiprocessing
from causalmatch.parallel import thread_count
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(thread_count, [3]), pool.apply(thread_count, [None]) == thread_count(None))
"""


def output(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def environment(**changes):
    inherited = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "NUMBA_CACHE_DIR")}
    return inherited | {name: str(value) for name, value in changes.items()}


def copy_package(folder):
    shutil.copytree(
        ROOT / "causalmatch", folder / "causalmatch", ignore=shutil.ignore_patterns("__pycache__")
    )


def test_an_upgrade_that_changes_only_a_helper_renews_the_kernel(tmp_path):
    source, home = tmp_path / "source", tmp_path / "venv"
    copy_package(source)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    venv.create(home)
    paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    python = Path(paths["scripts"]) / "python"
    # The dependencies are borrowed from this environment, which pip never sees.
    running = environment(PYTHONPATH=os.pathsep.join([paths["purelib"], sysconfig.get_path("purelib")]))

    def install(version):
        (source / "causalmatch/version.py").write_text(f'__version__ = "{version}"\n')
        output([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=source)
        (wheel,) = source.glob(f"dist/*-{version}-*.whl")
        upgrade = ["install", "--upgrade", "--no-deps", "--no-index", "--no-compile", wheel]
        output([*PIP, "--python", python, *upgrade], env=environment(), cwd=tmp_path)

    def run():
        distance, hits, file = output([python, "-c", DISTANCE], env=running, cwd=tmp_path).split(maxsplit=2)
        assert Path(file).is_relative_to(home)
        return int(distance), int(hits)

    install("1.0")
    assert [run(), run()] == [(3, 0), (3, 1)]
    helper = source / "causalmatch/search/simd.py"
    helper.write_text(helper.read_text().replace("builder.ctpop(args[0])", "args[0]"))
    install("1.1")
    # pip leaves the old cache behind, and the new helper gives the word itself for its count of bits.
    assert list(home.rglob("hamming_words.fill_distances*.nbi"))
    assert run() == (7, 0)


def test_two_processors_never_write_the_same_file_of_a_shared_cache(tmp_path):
    for target in ({}, {"NUMBA_CPU_NAME": "generic"}):
        changes = environment(NUMBA_CACHE_DIR=tmp_path, **target)
        assert output([sys.executable, "-c", DISTANCE], env=changes, cwd=ROOT).startswith("3 0")
    assert len(list(tmp_path.rglob("hamming_words.fill_distances*.nbi"))) == 2


@on_linux
def test_kernels_run_where_no_folder_can_be_written(tmp_path):
    copy_package(tmp_path)
    # A file in each folder's place stops root too, which permissions don't.
    for module in tmp_path.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    (nowhere := tmp_path / "home").touch()
    changes = environment(PYTHONPATH=tmp_path, HOME=nowhere, XDG_CACHE_HOME=nowhere)
    assert output([sys.executable, "-c", DISTANCE], env=changes, cwd=tmp_path).startswith(f"3 0 {tmp_path}")
    assert not list(tmp_path.rglob("*.nbi"))


@on_linux
def test_huge_requests_are_refused_within_limits_on_memory_and_time():
    refusals = output([sys.executable, "-c", UNDER_LIMITS], cwd=ROOT).splitlines()
    expected = [
        "250,000 terms",
        "250,000 terms",
        "limit is 100,000",
        "limit is 10,000",
        "0.5 GiB are free",
        "ran out",
    ]
    assert [part for part, line in zip(expected, refusals, strict=True) if part not in line] == []


@pytest.mark.parametrize(
    ("line", "folder", "limit", "unlimited", "usage"),
    [
        ("0::/job/step", "job", "memory.max", "max", "anon {0}\nfile {0}\nanon_thp {0}\n"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", 2**63, "rss 1\ntotal_rss {0}\n"),
        ("4:memory:/not/mounted", "memory", "memory.limit_in_bytes", 2**63, "total_rss {0}\n"),
    ],
)
def test_a_containers_limit_counts(tmp_path, monkeypatch, line, folder, limit, unlimited, usage):
    (tmp_path / "membership").write_text(f"1:cpu,cpuacct:/\n{line}\n")
    for group, size in ((tmp_path / folder / "step", unlimited), (tmp_path / folder, 2**28)):
        group.mkdir(parents=True, exist_ok=True)
        (group / limit).write_text(f"{size}\n")
        (group / "memory.stat").write_text(usage.format(2**26))
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    assert memory.free_bytes() == 2**28 - 2**26
    with pytest.raises(cm.TooLargeError, match=r"0\.2 GiB are free"):
        require_memory(2**28, "It", "")


@pytest.mark.parametrize("stream", [io.StringIO(), None])
def test_no_progress_is_written_to_a_log_or_to_nowhere(monkeypatch, stream):
    monkeypatch.setattr(parallel, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream)
    assert list(run_tasks(abs, [-1, -2], n_jobs=1, label="Work")) == [1, 2]
    assert stream is None or stream.getvalue() == ""


@on_linux
def test_a_process_pool_gets_its_threads_and_no_warning():
    assert output([sys.executable, "-W", "error::UserWarning", "-c", IN_A_POOL], cwd=ROOT) == "3 True\n"


def limits(pool):
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == pool}


def test_a_limit_outlasts_the_fit_that_set_it():
    entered, first_left, seen = threading.Event(), threading.Event(), []

    def second_fit():
        with one_thread("blas"):
            entered.set()
            first_left.wait()
            seen.append(limits("blas"))

    with threadpool_limits(2, user_api="blas"):
        second = threading.Thread(target=second_fit)
        with one_thread("blas"):
            second.start()
            entered.wait()
        first_left.set()
        second.join()
        assert (seen, limits("blas")) == ([{1}], {2})


@pytest.mark.parametrize("pool", ["blas", "openmp"])
def test_worker_threads_get_the_limit(pool):
    with threadpool_limits(2), one_thread(pool):
        assert list(run_tasks(limits, [pool] * 4, n_jobs=2)) == [{1}] * 4


def test_a_fit_holds_blas_to_one_thread_and_then_lets_go(monkeypatch):
    seen, fit_scores = [], overlap._fit_scores

    class Watcher(LinearRegression):
        def fit(self, *arguments, **options):
            seen.append(("model", *limits("blas")))
            return super().fit(*arguments, **options)

    def watch_overlap(*arguments):
        seen.append(("overlap", *limits("blas")))
        return fit_scores(*arguments)

    monkeypatch.setattr(overlap, "_fit_scores", watch_overlap)
    values = np.random.default_rng(0).normal(size=(60, 3))
    with threadpool_limits(2, user_api="blas"):
        model = cm.Matching(values[:, 0], values[:, 1:], np.arange(60) % 2)
        model.fit(estimator=cm.BiasCorrected(Watcher()))
        assert (set(seen), limits("blas")) == ({("model", 1), ("overlap", 1)}, {2})
