"""A design's matches as tables, in the user's own labels."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from causalmatch.contracts import Matches
from causalmatch.data.cohort import Cohort
from causalmatch.data.covariates import Covariates
from causalmatch.exceptions import DataError, require_memory, spelled
from causalmatch.methods.arms import WeightedArms
from causalmatch.methods.study import WeightedStudy
from causalmatch.options import PROPENSITY

SHOWN_WORDS = 12


def require_matches(weighted: WeightedStudy, user: str) -> Matches:
    """The matches, for a `user` that can't do with weights alone."""
    if weighted.weighting.matches is None:
        raise ValueError(
            f"{user} needs pairs of units and matches, and the method {weighted.method.origin.name!r} gives "
            'weights only. Choose a method that matches, such as "nearest".'
        )
    return weighted.weighting.matches


def pairs_table(weighted: WeightedStudy, columns: Any = None) -> pd.DataFrame:
    """A row for each unit and each of its matches, nearest first."""
    matches, labels = (
        require_matches(weighted, "A table of pairs"),
        weighted.cohort.rows.labels.to_flat_index(),
    )
    if labels.has_duplicates:
        raise DataError(
            "The index has repeated labels, so they can't name the units of a pair. "
            "Build the design on data.reset_index(drop=True)."
        )
    shown = {} if columns is None else _shown_columns(weighted.cohort, columns)
    links, sizes = matches.weights, np.bincount(matches.group).astype(float)
    count = sizes @ ((links > 0) @ sizes)
    require_memory(
        100 * count,
        f"A table of {count:,.0f} pairs",
        f"Use {spelled('design.weights or design.matched_data()', r='weights(design) or matched_data(design)')}, "
        "which have a row for each unit.",
    )
    n_rows = len(labels)
    member = sparse.csr_array((np.ones(n_rows, np.int64), matches.group, np.arange(n_rows + 1)))
    numbered = sparse.csr_array((np.arange(1, links.nnz + 1), links.indices, links.indptr), shape=links.shape)
    pairs = (member @ (numbered @ member.T)).tocoo()
    order = np.lexsort((pairs.col, matches.distances[pairs.data - 1], pairs.row))
    units, donors, link = pairs.row[order], pairs.col[order], pairs.data[order] - 1
    return pd.DataFrame(
        {
            "unit": labels[units],
            "match": labels[donors],
            "distance": matches.distances[link],
            "weight": links.data[link] * matches.share[donors],
        }
        | {
            f"{name}_{role}": column.array[rows]
            for name, column in shown.items()
            for role, rows in (("unit", units), ("match", donors))
        }
    )


def matched_table(
    weighted: WeightedStudy | WeightedArms, weights: str, subclass: str, propensity: str | None
) -> pd.DataFrame:
    """The supplied data of the rows that have weight, with that weight, any set labels and any score."""
    used, sets = np.flatnonzero(weighted.weights), weighted.weighting.sets
    table, added = weighted.cohort.frame(used), {"weights": (weights, weighted.weights[used])}
    if sets is not None:
        added["subclass"] = subclass, sets[used] + 1
    if propensity is not None or (weighted.has_score and PROPENSITY not in {*table, weights, subclass}):
        added["propensity"] = propensity or PROPENSITY, weighted.propensity[used]
    for option, (name, values) in added.items():
        if name in table:
            raise DataError(f"The data already have a column {name!r}. Pass another name as {option}=.")
        table[name] = values
    return table


def _shown_columns(cohort: Cohort, columns: Any) -> dict[Any, pd.Series]:
    rows, covariates = cohort.rows, cohort.covariates
    if not rows.is_names(columns):
        return dict(rows.table(columns, "columns").items())
    return {
        name: _commonest(name, covariates.block(name))
        if name in covariates.blocks and name not in rows.source.column_names
        else rows.table(name, "columns").iloc[:, 0]
        for name in ([columns] if isinstance(columns, str) else columns)
    }


def _commonest(name: str, block: Covariates) -> pd.Series:
    """The names of each row's largest counts."""
    if block.inputs is None or not sparse.issparse(block.matrix):
        raise DataError(
            f"The block {name!r} holds no named counts to show. Pass the documents themselves, as "
            f"columns=data[{name!r}], or name a column of the data."
        )
    counts, words = block.matrix, np.array([str(word) for word in block.inputs], object)
    return pd.Series(
        [
            " ".join(
                words[
                    counts.indices[start + np.argsort(-counts.data[start:stop], kind="stable")[:SHOWN_WORDS]]
                ]
            )
            for start, stop in pairwise(counts.indptr)
        ]
    )
