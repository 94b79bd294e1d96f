import os
import platform
import signal
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from benchmarks import assembly
from causalmatch import parallel
from causalmatch.data.blocks import read_only
from causalmatch.exceptions import TooLargeError
from causalmatch.search import Window, hamming, hamming_cells, hamming_distances, hamming_nearest, simd
from causalmatch.search.hamming_slices import SLICES
from causalmatch.search.hamming_tiles import TILES

KERNELS = (SLICES, TILES)
IS_X86 = platform.machine() in ("x86_64", "AMD64")


def oracle(queries, references):
    """scipy's distances between unpacked bits."""
    return np.rint(cdist(queries, references, "hamming") * queries.shape[1]).astype(int)


def assert_equals_scipy(queries, references, k=1, window=None, n_jobs=None):
    """With each kernel, whichever this processor would choose."""
    indices, distances = [], []
    for query, row in enumerate(oracle(queries, references)):
        expected = np.argsort(row, kind="stable")
        if window is not None:
            gaps = np.abs(window.queries[query] - window.references[expected])
            expected = expected[(gaps <= window.widths).all(axis=1)]
        if len(expected) > k:
            expected = expected[row[expected] <= row[expected[k - 1]]]
        indices.append(expected)
        distances.append(row[expected])
    codes = np.packbits(queries, axis=1), np.packbits(references, axis=1)
    for kernel in KERNELS:
        with patch.object(hamming, "kernel_for_processor", return_value=kernel):
            found = hamming_nearest(*codes, k, window=window, n_jobs=n_jobs)
        assert found.distances.dtype.kind == "i"
        np.testing.assert_array_equal(found.indptr, np.cumsum([0, *map(len, indices)]))
        np.testing.assert_array_equal(found.indices, np.concatenate([[], *indices]))
        np.testing.assert_array_equal(found.distances, np.concatenate([[], *distances]))


def clustered_bits(rng, n_queries, n_references, n_bits, n_clusters=6, noise=0.05):
    centres = rng.random((n_clusters, n_bits)) < 0.5
    n_rows = n_queries + n_references
    flips = rng.random((n_rows, n_bits), np.float32) < noise * rng.choice([0, 1, 1, 1, 1, 4], (n_rows, 1))
    return np.split(centres[rng.integers(n_clusters, size=n_rows)] ^ flips, [n_queries])


def random_window(rng, n_queries, n_references):
    # Whole numbers put many pairs exactly on the edge, and some queries have no reference in reach.
    return Window(rng.integers(12, size=(n_queries, 2)), rng.integers(8, size=(n_references, 2)), [1, 3])


@given(
    seed=st.integers(0, 2**32),
    n_queries=st.sampled_from([0, 1, 5, 40, 41, 43]),
    n_references=st.sampled_from([0, 1, 30, 511, 512, 513, 1400]),
    n_bits=st.integers(1, 700),
    k=st.sampled_from([1, 2, 7, 100, 10**12]),
    windowed=st.booleans(),
)
def test_neighbors_equal_scipy(seed, n_queries, n_references, n_bits, k, windowed):
    rng = np.random.default_rng(seed)
    window = random_window(rng, n_queries, n_references) if windowed else None
    assert_equals_scipy(*clustered_bits(rng, n_queries, n_references, n_bits), k, window)


@pytest.mark.parametrize("n_bits", [1, 9, 63, 64, 65, 192, 256, 2047, 2048, 2049, 4032, 4096, 10_000])
def test_every_width_with_extreme_codes(n_bits):
    rng = np.random.default_rng(n_bits)
    queries, references = rng.random((24, n_bits)) < 0.5, rng.random((1000, n_bits)) < 0.02
    queries[0], queries[1], references[7], references[-1] = True, False, True, False
    assert_equals_scipy(queries, references, k=3)
    assert_equals_scipy(queries, references[:512], k=512)


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize(("k", "windowed"), [(1, False), (5, True), (700, False)])
def test_small_tasks_on_threads(monkeypatch, n_jobs, k, windowed):
    for name, value in (("MAX_BATCH", 30), ("TASK_PAIRS", 1), ("THREADED_WORK", 1)):
        monkeypatch.setattr(hamming, name, value)
    rng = np.random.default_rng(1)
    window = random_window(rng, 200, 2100) if windowed else None
    assert_equals_scipy(*clustered_bits(rng, 200, 2100, 200), k, window, n_jobs)


@given(
    seed=st.integers(0, 2**32),
    n_bits=st.sampled_from([3, 100, 520, 2200]),
    n_cells=st.integers(1, 40),
    n_clusters=st.sampled_from([1, 4, 300]),
    noise=st.sampled_from([0, 0.01, 0.1]),
    k=st.sampled_from([1, 4, 600]),
    windowed=st.booleans(),
)
def test_pruned_neighbors_equal_scipy(seed, n_bits, n_cells, n_clusters, noise, k, windowed):
    rng = np.random.default_rng(seed)
    window = random_window(rng, 50, 2500) if windowed else None
    with patch.object(hamming, "affordable_cells", return_value=n_cells):
        assert_equals_scipy(*clustered_bits(rng, 50, 2500, n_bits, n_clusters, noise), k, window)


def test_pruning_keeps_ties_that_meet_the_triangle_inequality_exactly(monkeypatch):
    # These codes lie on a line, so every triangle is flat, and each query ties on both sides.
    monkeypatch.setattr(hamming, "affordable_cells", lambda *sizes: 4)
    queries = np.arange(1, 64, 2)[:, None] > np.arange(64)
    references = np.repeat(np.arange(0, 65, 2), 512)[:, None] > np.arange(64)
    assert_equals_scipy(queries, references)


@pytest.mark.parametrize("k", [1, 2, 3, 40])
def test_references_that_come_ever_nearer(k):
    # Every pair is a hit, so the bounds fall at every turn and the hits outgrow their buffer.
    references = np.repeat(np.arange(900, 0, -1), 3)[:, None] > np.arange(900)
    assert_equals_scipy(np.eye(30, 900, dtype=bool), references, k)


def test_an_early_exit_keeps_ties_whose_differences_all_come_first():
    references = np.random.default_rng(6).random((1100, 4200)) < 0.5
    references[[3, 1090]] = False
    references[3, -50:] = references[1090, :50] = True
    assert_equals_scipy(np.zeros((30, 4200), bool), references)


@pytest.mark.parametrize("position", [31, 63, 511])
def test_a_lone_neighbor_that_is_marked_by_the_sign_bit_of_a_word(position):
    references = np.ones((1024, 64), bool)
    references[0, :32] = references[512 + position] = False
    queries = np.ones((40, 64), bool)
    queries[1::2] = False
    queries[::2, :32] = False
    assert_equals_scipy(queries, references)


def test_most_blocks_of_clustered_codes_are_out_of_reach():
    rng = np.random.default_rng(2)
    queries, references = (
        np.packbits(bits, axis=1) for bits in clustered_bits(rng, 50, 20_000, 512, 10, 0.02)
    )
    grouped, _ = hamming_cells.group(queries, references, 40, n_jobs=1)
    assert sorted(grouped.order) == list(range(len(references)))
    distances = hamming_distances(queries, references)[:, grouped.order]
    bounds, blocks = distances.min(axis=1).astype(np.int64), np.arange(grouped.n_blocks)
    floors = hamming_cells.distance_floors(grouped, blocks, read_only(queries), np.arange(50), bounds)
    assert (np.minimum.reduceat(distances, blocks * hamming_cells.BLOCK, axis=1) >= floors.T).all()
    assert np.mean(floors > bounds) > 0.6


@pytest.mark.parametrize("shape", [(0, 4, 9), (4, 0, 9), (7, 40, 1), (7, 40, 1001)])
def test_distances_equal_scipy(shape):
    queries, references = clustered_bits(np.random.default_rng(3), *shape)
    distances = hamming_distances(np.packbits(queries, axis=1), np.packbits(references, axis=1))
    np.testing.assert_array_equal(distances, oracle(queries, references))


def test_layout_of_the_codes_changes_nothing():
    codes = np.random.default_rng(4).integers(256, size=(600, 26), dtype=np.uint8)
    codes.flags.writeable = False
    for view in (codes[::-1], codes[:, ::2], np.asfortranarray(codes), codes.ravel()[1:-25].reshape(-1, 26)):
        found, expected = (
            hamming_nearest(view[:30], view, 3),
            hamming_nearest(view[:30].copy(), view.copy(), 3),
        )
        np.testing.assert_array_equal(found.indices, expected.indices)


CODES = np.zeros((3, 4), np.uint8)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((CODES.astype(bool), CODES), {}, "queries must be .* got bool.*packbits"),
        ((CODES, CODES[0]), {}, r"references must be .* shape \(4,\)"),
        ((CODES, CODES[:, :2]), {}, "4 bytes a row and references have 2"),
        ((CODES, CODES, 0), {}, "k must be a whole number"),
        ((CODES, CODES, 1.5), {}, "k must be a whole number"),
        (
            (CODES, CODES),
            {"window": Window(np.zeros((3, 1)), np.zeros((2, 1)), np.ones(1))},
            "must have shapes",
        ),
        ((np.zeros((1, 2**18), np.uint8),) * 2, {}, "got 1 of 2,097,152 bits"),
    ],
)
def test_bad_input_is_refused(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        hamming_nearest(*arguments, **options)


def test_ties_that_would_outgrow_the_memory_are_refused_early(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**33))
    codes = np.zeros((100_000, 8), np.uint8)
    with pytest.raises(TooLargeError, match="10,000,000,000 neighbours, ties included"):
        hamming_nearest(codes, codes, n_jobs=1)
    with pytest.raises(TooLargeError, match="100,000 by 100,000 distances"):
        hamming_distances(codes, codes)


def test_long_work_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(parallel, "QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr(hamming, "TASK_PAIRS", 1)
    codes = np.random.default_rng(5).integers(256, size=(2000, 8), dtype=np.uint8)
    hamming_nearest(codes[:5], codes)
    assert "Matching" in capsys.readouterr().err


ENDLESS_SEARCH = """
import signal
import numpy as np
from causalmatch.search import hamming, hamming_nearest

signal.signal(signal.SIGINT, signal.default_int_handler)
codes = np.random.default_rng(0).integers(256, size=(1_000_000, 32), dtype=np.uint8)
hamming_nearest(codes[:1], codes[:1])
scan = hamming.scan
hamming.scan = lambda *args, **options: print("scanning", flush=True) or scan(*args, **options)
hamming.affordable_cells = lambda *sizes: 0
for n_jobs in (1, 2):
    try:
        hamming_nearest(codes, codes, n_jobs=n_jobs)
    except KeyboardInterrupt:
        print("stopped", flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_stops_a_search_of_many_minutes():
    with subprocess.Popen([sys.executable, "-c", ENDLESS_SEARCH], stdout=subprocess.PIPE, text=True) as child:
        try:
            for _ in range(2):
                assert "scanning" in child.stdout.readline()
                child.send_signal(signal.SIGINT)
                assert any("stopped" in child.stdout.readline() for _ in range(200))
        finally:
            child.kill()


FIRST_SEARCH = """
import numpy as np
from causalmatch.search import hamming, hamming_nearest, hamming_scan

codes = np.random.default_rng(0).integers(256, size=(650, 313), dtype=np.uint8)
found = hamming_nearest(codes[:100], codes[100:], 3)
expected = np.sort(np.bitwise_count(codes[:100, None] ^ codes[100:]).sum(axis=2))[:, :3]
assert (found.distances[found.indptr[:-1, None] + np.arange(3)] == expected).all()
kernels = hamming.SLICES, hamming.TILES, hamming_scan.PAIRS
assert [len(kernel.run.signatures) for kernel in kernels] == [1, 0, 0]
"""


@pytest.mark.parametrize("features", ["", "+avx2,+fma,+popcnt"], ids=["baseline", "avx2"])
def test_plainer_processors_compile_only_the_sliced_kernel_and_agree(features, tmp_path):
    from llvmlite.binding import get_host_cpu_features

    host = get_host_cpu_features()
    if features and not (IS_X86 and host["avx512f"]):
        pytest.skip("only a processor with AVX-512 has AVX2 as a step down")
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", FIRST_SEARCH], env=os.environ | target, check=True)


@pytest.mark.skipif(not IS_X86, reason="LLVM is set up only for the machine's own architecture")
@pytest.mark.parametrize(
    ("name", "features", "expected"),
    [
        ("znver4", "", True),
        ("icelake-server", "", True),
        ("generic", "+avx512f,+avx512vpopcntdq", True),
        ("znver3", "", False),
        ("skylake-avx512", "", False),
        ("znver5", "-avx512vpopcntdq", False),
        ("sapphirerapids", "+avx512vpopcntdq,-avx2", False),
    ],
)
@pytest.mark.parametrize("system", ["unknown-linux-gnu", "pc-windows-msvc", "apple-darwin"])
def test_the_choice_of_kernel_follows_numbas_target(system, name, features, expected):
    codegen = simd.cpu_target.target_context.codegen()
    with patch.object(codegen, "magic_tuple", return_value=(f"x86_64-{system}", name, features)):
        assert simd.has_vector_popcount.__wrapped__() is expected


@pytest.mark.skipif(not IS_X86, reason="LLVM is set up only for the machine's own architecture")
def test_the_tile_stays_in_512_bit_registers_where_llvm_prefers_256():
    loop = assembly.inner_loop(assembly.assembly_for("sapphirerapids"))
    assert assembly.faults(loop) == []
    assert assembly.faults([line.replace("zmm", "ymm") for line in loop])
    assert "stack" in assembly.faults([*loop, "vmovdqu64\t%zmm0, 64(%rsp)"])[0]
