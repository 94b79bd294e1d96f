"""Time and peak memory of a whole default ATT analysis on one thread, beside FAISS's search alone.

python -m benchmarks.scale [--rows 100000 1000000] [--data clustered memmap unclustered sparse] [--extend]

Each case runs in a process of its own. FAISS's time is extrapolated from a sample of queries against all the controls.
"""

import argparse
import resource
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from threadpoolctl import threadpool_limits

import causalmatch as cm
from benchmarks.measuring import embeddings, flat_index
from causalmatch.api.models import report_of
from causalmatch.search import hamming_nearest

KINDS = ("clustered", "memmap", "unclustered", "sparse")
SAMPLED_QUERIES = 64


def word_counts(n_rows: int, n_topics: int = 100) -> sparse.csr_array:
    """Documents of 30 words out of 5,000, each from one topic whose words follow Zipf's law."""
    rng = np.random.default_rng(1)
    vocabularies = rng.integers(5000, size=(n_topics, 100), dtype=np.int32)
    ranks = (100 ** rng.random((n_rows, 30), np.float32)).astype(np.int32) - 1
    words = vocabularies[rng.integers(n_topics, size=(n_rows, 1)), ranks].ravel()
    counts = sparse.csr_array(
        (np.ones(len(words), np.float32), words, np.arange(n_rows + 1) * 30), (n_rows, 5000)
    )
    counts.sum_duplicates()
    return counts


def covariates(n_rows: int, kind: str) -> Any:
    """Word counts, 256 independent normal columns, or 64 columns in clusters."""
    if kind == "unclustered":
        return np.random.default_rng(1).standard_normal((n_rows, 256), np.float32)
    return word_counts(n_rows) if kind == "sparse" else embeddings(n_rows)


def study(n_rows: int, kind: str, folder: Path) -> tuple[Any, np.ndarray, np.ndarray]:
    """Covariates, a confounded treatment of about a tenth, and an outcome on which its effect is 1."""
    exog = covariates(n_rows, kind)
    if kind == "memmap":
        np.save(folder / f"{n_rows}.npy", exog)
        exog = np.load(folder / f"{n_rows}.npy", mmap_mode="r")
    rng = np.random.default_rng(2)
    score = exog @ rng.standard_normal(exog.shape[1], np.float32)
    score = (score - score.mean()) / score.std()
    treatment = rng.random(n_rows) < expit(score / 2 - 2.3)
    return exog, treatment, score + treatment + rng.normal(size=n_rows)


class Stopwatch(dict[str, float]):
    """The CPU seconds of each stage."""

    @contextmanager
    def stage(self, name: str, times: float = 1) -> Iterator[None]:
        start = process_time()
        yield
        self[name] = times * (process_time() - start)


def peak_gibibytes() -> str:
    """The most memory that this process has held so far."""
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f}"


def candidate_quality(design: cm.Design, n_units: int = SAMPLED_QUERIES) -> tuple[float, float]:
    """For some treated units: the share of candidates that an exact search finds too, and how much further they lie."""
    space, count = report_of(design).weighted.study.space, design.method.n_candidates
    controls, treated = (pool.shards[0].codes for pool in space.pools)
    ours = space.candidates(1, count).part(slice(0, n_units))
    exact = hamming_nearest(treated[:n_units], controls, count, n_jobs=1)
    ours, exact = (each.distances[each.indptr[:-1, None] + np.arange(count)] for each in (ours, exact))
    return float(np.mean(ours <= exact[:, -1:])), float(ours.mean() / exact.mean() - 1)


def analyse(n_rows: int, kind: str, n_bits: int, extend: bool, watch: Stopwatch) -> tuple[int, list[str]]:
    """Everything that a user runs, and perhaps `extend` with 1% more rows. Returns the number treated, and figures."""
    with tempfile.TemporaryDirectory() as folder:
        exog, treatment, endog = study(n_rows + extend * n_rows // 100, kind, Path(folder))
        old, new = (exog[:n_rows], exog[n_rows:]) if extend else (exog, None)
        with watch.stage("design"):
            representation = cm.RHPT(n_bits=n_bits)
            design = cm.Design(
                old, treatment[:n_rows], estimand="att", representation=representation, n_jobs=1
            )
        with watch.stage("estimate"):
            results = design.estimate(endog[:n_rows])
            results.summary()
            worst = design.balance()["smd_after"].abs().max()
        peaks = peak_gibibytes()
        if extend:
            with watch.stage("extend"):
                design.extend(new, treatment[n_rows:])
            peaks += f" ({peak_gibibytes()} with `extend`)"
        n_treated = int(treatment[:n_rows].sum())
        return n_treated, [
            f"{results.params.iloc[0]:.3f} ({results.bse.iloc[0]:.3f})",
            f"{worst:.4f}",
            "{:.0%} ({:+.1%})".format(*candidate_quality(design, min(n_treated, SAMPLED_QUERIES))),
            peaks,
        ]


def time_faiss(n_rows: int, n_treated: int, n_bits: int, watch: Stopwatch) -> None:
    """Its speed doesn't depend on the codes, so they are random."""
    codes = np.random.default_rng(3).integers(2**63, size=(n_rows - n_treated, n_bits // 64)).view(np.uint8)
    index, queries = flat_index(codes, 1), codes[:SAMPLED_QUERIES]
    with watch.stage("FAISS", n_treated / len(queries)):
        index.search(queries, 1)


def measure(n_rows: int, kind: str, n_bits: int, extend: bool) -> str:
    """One row of the table."""
    warnings.simplefilter("ignore", cm.CausalMatchWarning)
    watch = Stopwatch()
    with threadpool_limits(1):
        # A small run first, so that no stage pays for loading the kernels that every fit needs.
        analyse(400, kind, n_bits, False, watch)
        n_treated, figures = analyse(n_rows, kind, n_bits, extend, watch)
        time_faiss(n_rows, n_treated, n_bits, watch)
    times = (
        f"{watch[stage]:,.0f}" if stage in watch else ""
        for stage in ("design", "estimate", "extend", "FAISS")
    )
    share = (watch["design"] + watch["estimate"]) / watch["FAISS"]
    return " | ".join([f"{n_rows:,}", kind, *figures, *times, f"{share:.1%}"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, nargs="+", default=[10**5, 10**6])
    parser.add_argument("--data", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--bits", type=int, default=cm.RHPT().n_bits, help="a multiple of 64")
    parser.add_argument("--extend", action="store_true")
    options = parser.parse_args()
    print(
        "| Rows | Data | ATT (SE) | Largest SMD | True nearest (extra distance) | Peak GiB | Design | Estimate "
        f"| `extend` | FAISS | Analysis / FAISS |\n{'|---' * 11}|"
    )
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for rows in options.rows:
            for kind in options.data:
                row = pool.submit(measure, rows, kind, options.bits, options.extend).result()
                print(f"| {row} |", flush=True)
