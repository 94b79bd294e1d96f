"""Which covariates a sensitivity analysis measures a hidden confounder against."""

from collections.abc import Mapping
from difflib import get_close_matches
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from causalmatch.api.pipeline import Fit, as_sample
from causalmatch.contracts import BoolArray, IntArray
from causalmatch.data.covariates import Covariates
from causalmatch.data.filling import FilledCovariates
from causalmatch.data.frames import listed
from causalmatch.data.layout import layout_of
from causalmatch.diagnostics.benchmarks import AdditiveModels
from causalmatch.diagnostics.omitted_variable import Gains
from causalmatch.exceptions import DataError
from causalmatch.reporting.labels import Labels

STRONGEST = 3


def benchmark_gains(
    fit: Fit, rows: BoolArray, noise: float, named: Any, labels: Any
) -> dict[str, Gains] | str:
    """The gains of the `named` covariates, by default the strongest. Where those can't be had, the reason why."""
    rows = rows & fit.endog.notna().to_numpy()
    sample, covariates = (
        as_sample(fit.weighted, fit.endog.fillna(0).to_numpy()),
        fit.weighted.cohort.covariates,
    )
    obstacle = (
        AdditiveModels.obstacle(sample, rows) if noise > 0 else "the covariates tell the outcome exactly"
    )
    if obstacle and named is None:
        return obstacle
    if obstacle:
        raise ValueError(f"There can be no benchmarks, because {obstacle}. Judge the table by its shares.")
    groups = _by_input(covariates)
    groups = _with_whole_blocks(covariates, groups) if named is None else _chosen(named, covariates, groups)
    models, names = AdditiveModels.of(sample, rows), Labels(labels)
    if named is None:
        groups = {name: groups[name] for name in models.strongest(groups, STRONGEST)}
    gains = models.gains(groups, noise)
    shown = [names.get(name) or name for name in groups]
    return dict(zip(shown, gains.values(), strict=True)) if len(set(shown)) == len(shown) else gains


def _by_input(covariates: Covariates) -> dict[str, IntArray]:
    """For each of the user's columns: its dummies, all terms that read it, and any indicator of its gaps."""
    found: dict[str, list[int]] = {}
    filled = covariates if isinstance(covariates, FilledCovariates) else None
    markers = [] if filled is None else np.flatnonzero(filled.filling.is_indicator).tolist()
    for column, name in enumerate(covariates.names):
        for source in () if column in markers else covariates.meaning(name).inputs:
            found.setdefault(source, []).append(column)
    for number, marker in enumerate(markers):
        assert filled is not None
        inputs = [
            covariates.meaning(name).inputs
            for name in compress(covariates.names, filled.with_pattern(number))
        ]
        # A product has the gaps of its parts, which says nothing of its other parts.
        fewest = min(map(len, inputs))
        for source in {source for each in inputs if len(each) == fewest for source in each}:
            found[source].append(marker)
    return {name: np.array(columns) for name, columns in found.items()}


def _with_whole_blocks(covariates: Covariates, by_input: Mapping[str, IntArray]) -> dict[str, IntArray]:
    """An embedding is one covariate, and not many weak ones."""
    if (layout := layout_of(covariates.matrix)) is None:
        return dict(by_input)
    tables = {name: columns for name, columns in by_input.items() if layout.in_table[columns[0]]}
    return tables | _chosen([block.name for block in layout.blocks if not block.is_table], covariates, {})


def _chosen(named: Any, covariates: Covariates, by_input: Mapping[str, IntArray]) -> dict[str, IntArray]:
    """Each benchmark is a column, a term or a block, or in a mapping several of them as one."""
    variables = np.array(["".join(covariates.meaning(name).variable.split()) for name in covariates.names])

    def columns(name: Any) -> IntArray:
        if not isinstance(name, str):
            raise ValueError(
                f"benchmarks takes names of covariates, or a mapping to lists of them; got {name!r:.80}."
            )
        for column in name, name.removeprefix("C(").removesuffix(")"):
            if column in by_input:
                return by_input[column]
        if name in covariates.blocks:
            return np.flatnonzero(np.isin(covariates.names, covariates.blocks[name].names))
        if len(term := np.flatnonzero(variables == "".join(name.split()))):
            return term
        close = get_close_matches(name, list(by_input), n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"They are {listed(by_input)}."
        raise DataError(f"A benchmark must be one of the design's covariates, and {name!r} isn't. {hint}")

    if not isinstance(named, Mapping):
        return {name: found for name in _as_list(named) for found in [columns(name)]}
    return {
        str(label): np.concatenate([*map(columns, _as_list(names) or [None])])
        for label, names in named.items()
    }


def _as_list(names: Any) -> list[Any]:
    return list(names) if pd.api.types.is_list_like(names) else [names]
