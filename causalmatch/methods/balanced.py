"""Balanced matching, the default design."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse

from causalmatch.contracts import TARGET_ARMS, FloatArray, IntArray, Matches, Weighting
from causalmatch.exceptions import check_count, require_memory, spelled
from causalmatch.methods.features import Features
from causalmatch.methods.pools import GROUPS_AT_ONCE, Pool, Rules
from causalmatch.methods.study import Study
from causalmatch.methods.tilting import CandidateLists
from causalmatch.parallel import spans
from causalmatch.search.neighbors import Neighbors

BYTES_PER_LINK = 100


@dataclass(kw_only=True)
class Balanced:
    """Each unit spreads its weight over its nearest rows of the other arm, so that the covariates balance.

    A unit's shares start highest for its nearest candidate, and fall to zero at the last. They are then tilted,
    by one rule for all units, until the weighted means and distributions of the covariates agree with the
    target's. This is entropy balancing (Hainmueller 2012) held to near neighbours, with approximate balance as in
    Wang and Zubizarreta (2020).

    Parameters
    ----------
    n_candidates : int
        The nearest rows that each unit may use. Rows that tie with the last are candidates too.
    shortlist : bool
        In a large study with long Hamming codes, take the candidates from a shortlist that is found on a part of
        the bits (Lv and others 2006). False searches exactly at any size.

    References
    ----------
    - Hainmueller J (2012). Entropy balancing for causal effects: a multivariate reweighting method to produce
      balanced samples in observational studies. Political Analysis 20, 25–46.
    - Lv Q, Josephson W, Wang Z, Charikar M, Li K (2006). Efficient filtering with sketches in the Ferret toolkit.
      Proceedings of the 8th ACM International Workshop on Multimedia Information Retrieval, 279–288.
    - Wang Y, Zubizarreta JR (2020). Minimal dispersion approximately balancing weights: asymptotic properties and
      practical considerations. Biometrika 107, 93–105.
    """

    n_candidates: int = 64
    shortlist: bool = True

    accepts_sparse: ClassVar[bool] = True
    replace: ClassVar[bool] = True
    balances: ClassVar[bool] = True
    several_levels: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count("n_candidates", self.n_candidates)
        if not isinstance(self.shortlist, bool | np.bool_):
            raise ValueError(
                f"shortlist must be {spelled('True or False', r='TRUE or FALSE')}; got {self.shortlist!r}."
            )

    def design(self, study: Study, *, rng: np.random.Generator) -> Weighting:
        """Match the units of the estimand."""
        space, survey, arms = study.space, study.sample_weight, TARGET_ARMS[study.estimand]
        pools = space.pools
        _require_room(
            sum(len(pools[arm].sizes) * min(self.n_candidates, len(pools[1 - arm].sizes)) for arm in arms),
            "Lower n_candidates.",
        )
        search = space.candidates if self.shortlist else space.nearest
        found, target = {arm: search(arm, self.n_candidates) for arm in arms}, np.zeros(len(survey))
        _require_room(
            sum(len(near.indices) for near in found.values()),
            'Lower n_candidates. Where many rows tie, use method="cem" or "entropy", which list no pairs.',
        )
        self.shortlisted_ = space.shortlisted
        for arm, near in found.items():
            target[pools[arm].rows] = survey[pools[arm].rows] * (near.counts > 0)[pools[arm].group]
        if not target.any():
            return Weighting.from_matches(study.pair([], [], []))
        features = Features(study.exog, study.treatment, study.estimand, target, survey, study.n_jobs)
        self.scores_: dict[int, FloatArray] = {}
        links = (
            self._links(study, features, target, arm, near)
            for arm, near in found.items()
            if near.counts.any()
        )
        units, matches, distances, shares = map(np.concatenate, zip(*links, strict=True))
        return Weighting.from_matches(
            Matches.from_links(space.group, units, matches, distances, shares, survey)
        )

    def describe(self) -> str:
        """What was done, for a summary."""
        among = " on a shortlist" if getattr(self, "shortlisted_", False) else ""
        return f"balanced, over each unit's {self.n_candidates:,} nearest rows{among}"

    def shares_for(self, near: Neighbors, arm: int, donors: Pool, rules: Rules) -> FloatArray:
        """For new rows, the shares of their candidates in `arm`, before survey weights and on any scale."""
        scores = self.scores_.get(arm, np.zeros(len(donors.sizes)))[near.indices]
        tops = np.full(len(near.counts), -np.inf)
        np.maximum.at(tops, near.queries, scores)
        tilts = np.exp(np.maximum(scores - tops[near.queries], -200))
        return self._start(near, donors, rules, None) * tilts

    def _links(
        self, study: Study, features: Features, target: FloatArray, arm: int, near: Neighbors
    ) -> tuple[IntArray, IntArray, np.ndarray, FloatArray]:
        """The units, donors, distances and balanced shares of one arm's links."""
        space, survey = study.space, study.sample_weight
        units, donors, first = space.pools[arm], space.pools[1 - arm], space.first_groups
        demand = np.bincount(units.group, target[units.rows]).astype(float)
        masses = np.bincount(donors.group, survey[donors.rows])
        heights = self._start(near, donors, space.rules, demand) * masses[near.indices]
        near, heights = near.where(heights > 0), heights[heights > 0]
        heights /= np.bincount(near.queries, heights)[near.queries]
        # Sorted indices keep scipy from reordering the entries, which the distances run beside.
        order = np.argsort(near.queries * len(masses) + near.indices)
        heights, near = heights[order], Neighbors(near.indptr, near.indices[order], near.distances[order])
        start = sparse.csr_array(
            (heights, near.indices, np.unique(near.indptr)), (np.count_nonzero(demand), len(masses))
        )
        members = sparse.csr_array(
            (survey[donors.rows] / masses[donors.group], (donors.rows, donors.group)),
            (len(survey), len(masses)),
        )
        tilt = CandidateLists(
            features, start, demand[demand > 0] / demand.sum(), members, study.treatment != arm, target
        ).balance()
        self.scores_[1 - arm] = tilt.scores
        return near.queries + first[arm], near.indices + first[1 - arm], near.distances, tilt.shares.data

    def _start(self, near: Neighbors, donors: Pool, rules: Rules, demand: FloatArray | None) -> FloatArray:
        """The height of each link."""
        parts = spans(len(near.counts), GROUPS_AT_ONCE)
        heights = np.concatenate([self._by_rank(near.part(units), donors, rules) for units in parts])
        # If every unit has exact matches, all keep to them, which gives the stratified difference. Where many have
        # none, exact matches are few, and keeping to one or two would only add noise.
        unit, exact = near.queries, rules.within(near.distances, 0.0)
        has_exact = np.bincount(unit, exact, len(near.counts)) > 0
        others = 0.0 if demand is None else demand[~has_exact].sum() / demand.sum()
        heights[has_exact[unit] & ~exact] *= others
        return heights

    def _by_rank(self, near: Neighbors, donors: Pool, rules: Rules) -> FloatArray:
        """A triangular kernel in the candidates' rank, averaged over those that tie."""
        unit, distances = near.queries, near.distances
        before = np.concatenate([[0], np.cumsum(donors.sizes[near.indices])])
        reach = np.minimum(np.diff(before[near.indptr]), self.n_candidates)[unit]
        opens = (np.diff(unit, prepend=-1) > 0) | ~rules.within(distances, np.roll(distances, 1))
        ends, tie = np.append(np.flatnonzero(opens), len(unit)), np.cumsum(opens) - 1
        low, high = (before[ends[tie + side]] - before[near.indptr[unit]] for side in (0, 1))
        top = np.minimum(high, reach)
        return np.maximum(top - low, 0) * (1 - (top + low) / (2 * reach)) / (high - low)


def _require_room(n_links: int, cure: str) -> None:
    require_memory(BYTES_PER_LINK * n_links, f"{n_links:,} candidate matches", cure)
