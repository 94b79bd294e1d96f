"""Rosenbaum's bounds for disjoint matched sets, each of one focal unit and its matches.

Within a set, a hidden bias of size Γ lets the odds of being the focal unit differ by a factor of up to Γ.
The test statistic is the mean difference itself. Its worst case is found set by set, by the separable
approximation of Gastwirth, Krieger and Rosenbaum (2000). A two-valued outcome gets an exact test.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy import optimize, stats

from causalmatch.contracts import FloatArray

LARGEST_LOG_GAMMA = 20.0
# An interval's end that lies further than this many ranges of the outcome from zero is infinite.
FARTHEST_SHIFT = 1e4


class RosenbaumBounds:
    """Bounds for the hypothesis that focal units have higher outcomes. Negate the outcomes for the reverse.

    Parameters
    ----------
    sets : list of (sets, size) arrays
        The outcomes, with an array for each size of set. The focal unit is in column 0.
    """

    def __init__(self, sets: list[FloatArray]) -> None:
        self.sets = sets
        self.span = float(max(np.ptp(values, axis=1).max() for values in sets))
        self.exact = len(np.unique(np.concatenate([values.ravel() for values in sets]))) <= 2

    def p_value(self, gamma: float) -> float:
        """The largest one-sided p-value for no effect that a bias of `gamma` allows."""
        return self._exact_p_value(gamma) if self.exact else float(stats.norm.sf(self._deviate(gamma, 0.0)))

    def critical_gamma(self, alpha: float) -> float:
        """The bias at which `p_value` reaches `alpha`. It is 1 if no bias is needed."""
        if self.p_value(1.0) >= alpha:
            return 1.0
        return float(np.exp(_root(lambda log: self.p_value(np.exp(log)) - alpha, 0.0, LARGEST_LOG_GAMMA)))

    def lowest_effect(self, gamma: float, alpha: float = 0.5) -> float:
        """The lower one-sided confidence limit of a constant effect. At `alpha=0.5` it is the estimate's."""
        if self.span == 0:
            return 0.0
        critical = stats.norm.isf(alpha)

        def excess(shift: float) -> float:
            return self._deviate(gamma, shift * self.span) - critical

        reach = 2.0 if excess(-2.0) > 0 else FARTHEST_SHIFT
        return self.span * _root(excess, -reach, 2.0) if excess(-reach) > 0 else -np.inf

    def _deviate(self, gamma: float, effect: float) -> float:
        excess, variance = np.sum([_worst_case(values, gamma, effect) for values in self.sets], axis=0)
        return float(excess / np.sqrt(variance)) if variance > 0 else 0.0

    def _exact_p_value(self, gamma: float) -> float:
        """The tail of the number of sets whose focal unit has the higher value (McNemar, Mantel–Haenszel)."""
        from scipy import signal  # Slow to load, and needed only here.

        observed, distributions = 0, [np.ones(1)]
        for values in self.sets:
            events = values > values.min(axis=1, keepdims=True)
            observed += events[:, 0].sum()
            for n_events, n_sets in zip(*np.unique(events.sum(axis=1), return_counts=True), strict=True):
                chance = gamma * n_events / (gamma * n_events + values.shape[1] - n_events)
                distributions.append(stats.binom.pmf(np.arange(n_sets + 1), n_sets, chance))
        return float(np.clip(reduce(signal.convolve, distributions)[observed:].sum(), 0, 1))


def _worst_case(values: FloatArray, gamma: float, effect: float) -> tuple[float, float]:
    """The sum of the sets' differences less its largest null expectation, and its variance there."""
    size = values.shape[1]
    untreated = values - effect * (np.arange(size) == 0)
    # A unit's score is the set's difference, had that unit been the focal one.
    scores = (untreated - untreated.mean(axis=1, keepdims=True)) * size / (size - 1)
    ordered = np.sort(scores, axis=1)
    # The worst case favours the highest few scores. Column a favours all but the lowest a + 1.
    odds = np.where(np.arange(size)[:, None] > np.arange(size - 1), gamma, 1.0)
    chances = odds / odds.sum(axis=0)
    means = ordered @ chances
    variances = ordered**2 @ chances - means**2
    largest = means.max(axis=1, keepdims=True)
    tied = means >= largest - 1e-12 * ordered[:, -1:]
    return scores[:, 0].sum() - largest.sum(), np.where(tied, variances, 0).max(axis=1).sum()


def _root(function: Callable[[float], float], low: float, high: float) -> float:
    return float(optimize.brentq(function, low, high, xtol=1e-10))
