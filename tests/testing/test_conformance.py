from itertools import count

import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_approximation import Nystroem

import causalmatch as cm
from causalmatch.testing import ConformanceError, check_estimator, check_method, check_representation
from causalmatch.testing.methods import METHOD_CHECKS
from causalmatch.testing.runner import CHECKS

BUILT_IN = cm.list_plugins().query("distribution == 'causalmatch-rhpt'").groupby("kind")["name"].agg(list)
TICKS = count()


def failures(check, instance, **options):
    with pytest.raises(ConformanceError) as caught:
        check(instance, **options)
    assert all(f"{name}: {reason}" in str(caught.value) for name, reason in caught.value.failures.items())
    return list(caught.value.failures)


@pytest.mark.parametrize(
    "representation",
    [
        *BUILT_IN["representation"],
        pytest.param(cm.Propensity(on="pca", link="probability"), id="score on pca"),
        pytest.param(RandomForestClassifier(5, max_depth=3), id="classifier"),
        pytest.param(Nystroem(n_components=20), id="transformer"),
    ],
)
def test_built_in_representations_conform(representation):
    check_representation(representation)


@pytest.mark.parametrize("name", sorted(set(BUILT_IN["estimator"]) - {"anchor"}))
def test_built_in_estimators_conform(name):
    rng = np.random.default_rng(0)
    check_estimator(name, exog=rng.normal(size=(150, 1)) + rng.normal(size=(150, 3)))


def test_anchor_conforms_but_for_being_tied_to_its_rows(monkeypatch):
    by_row = cm.Anchor(np.arange(600).astype(str).astype("U1"), gamma=2)
    check_estimator(by_row)
    monkeypatch.delattr(cm.Anchor, "exempt_checks")
    assert failures(check_estimator, by_row) == ["row_order"]
    check_estimator(cm.Anchor("x5", gamma=2))


def test_random_matching_needs_the_exemption_that_it_declares(monkeypatch):
    monkeypatch.setattr(cm.RandomMatch, "exempt_checks", ())
    assert failures(check_representation, cm.RandomMatch()) == ["recovery"]


def test_an_unknown_exemption_is_refused():
    with pytest.raises(ValueError, match="got 'pickling'"):
        check_representation("pca", exempt="pickling")


class Centred:
    metric = "euclidean"

    def fit(self, exog, treatment, *, rng):
        self.centre = exog.mean(axis=0)
        return self

    def transform(self, exog):
        return exog - self.centre


class Signs(Centred):
    metric = "hamming"

    def transform(self, exog):
        return exog > self.centre


class Overwrites(Centred):
    def transform(self, exog):
        exog -= self.centre
        return exog


class OverwritesInFit(Centred):
    def fit(self, exog, treatment, *, rng):
        exog.sort(axis=0)
        return super().fit(exog, treatment, rng=rng)


class ReturnsNothing(Centred):
    def fit(self, exog, treatment, *, rng):
        super().fit(exog, treatment, rng=rng)


class RealBits(Centred):
    metric = "hamming"


class Crashes(Centred):
    def transform(self, exog):
        raise KeyError("oops")


class Unseeded(Centred):
    def fit(self, exog, treatment, *, rng):
        self.centre = next(TICKS)
        return self


class CentresEachBlock(Centred):
    def transform(self, exog):
        return exog - exog.mean(axis=0)


class CountsPositions(Centred):
    def transform(self, exog):
        return exog + 1e-4 * np.arange(len(exog))[:, None]


class ScalesByFirstRows(Centred):
    def fit(self, exog, treatment, *, rng):
        self.spread = exog[:50].std(axis=0)
        return self

    def transform(self, exog):
        return exog / self.spread


class HoldsLambda(Centred):
    def fit(self, exog, treatment, *, rng):
        self.transform = lambda block: block
        return self


class SquaresSparse(Centred):
    accepts_sparse = True

    def transform(self, exog):
        return exog**2 if sparse.issparse(exog) else exog


class Scrambles(Centred):
    def transform(self, exog):
        return np.sin(1e4 * exog[:, :2])


BROKEN_REPRESENTATIONS = {
    Overwrites: "input",
    OverwritesInFit: "input",
    ReturnsNothing: "contract",
    RealBits: "contract",
    Crashes: "contract",
    Unseeded: "determinism",
    CentresEachBlock: "batch",
    CountsPositions: "batch",
    ScalesByFirstRows: "row_order",
    HoldsLambda: "pickle",
    SquaresSparse: "sparse",
    Scrambles: "recovery",
}


class Plain:
    def estimate(self, sample, *, rng):
        return cm.Estimate(self.effect(sample), outcome_model=self.model())

    def effect(self, sample):
        gaps = (2 * sample.treatment - 1) * (sample.endog - sample.matches.average(sample.endog))
        return np.average(gaps, weights=sample.matches.focal)

    def model(self):
        return None


class CentresOutcome(Plain):
    def effect(self, sample):
        sample.endog[:] -= sample.endog.mean()
        return super().effect(sample)


class ReturnsFloat(Plain):
    def estimate(self, sample, *, rng):
        return self.effect(sample)


class Drifts(Plain):
    def effect(self, sample):
        return super().effect(sample) + 1e-3 * next(TICKS)


class PredictsByBlock(Plain):
    def model(self):
        return self

    def predict(self, exog):
        return exog[:, :2] - exog.mean()


class TrustsFirstRow(Plain):
    def effect(self, sample):
        return super().effect(sample) + sample.endog[0] / 100


class KeepsLocalModel(Plain):
    def model(self):
        class Local:
            def predict(self, exog):
                return exog[:, :2]

        return Local()


class ReadsStoredValues(Plain):
    accepts_sparse = True

    def effect(self, sample):
        return super().effect(sample) + np.mean(sample.exog.data) / 10


class IgnoresMatches(Plain):
    def effect(self, sample):
        return sample.endog[sample.treatment].mean() - sample.endog[~sample.treatment].mean()


BROKEN_ESTIMATORS = {
    CentresOutcome: "input",
    ReturnsFloat: "contract",
    Drifts: "determinism",
    PredictsByBlock: "batch",
    TrustsFirstRow: "row_order",
    KeepsLocalModel: "pickle",
    ReadsStoredValues: "sparse",
    IgnoresMatches: "recovery",
}


class Odds:
    """Weights by the odds that a linear discriminant gives, scaled to the treated of each stratum."""

    def design(self, study, *, rng):
        treated, strata = study.treatment, self.strata(study)
        weights = np.where(treated, 1, self.odds(study)) * self.survey(study)
        totals = [np.bincount(strata, weights * arm) for arm in (treated, ~treated)]
        return cm.Weighting(weights * np.where(treated, 1, (totals[0] / totals[1])[strata]))

    def odds(self, study):
        exog = study.exog.toarray() if sparse.issparse(study.exog) else study.exog
        centred = exog - exog.mean(axis=0)
        return np.exp(5 * centred @ np.linalg.lstsq(centred, study.treatment * 1.0)[0])

    def strata(self, study):
        return study.strata

    def survey(self, study):
        return study.sample_weight


class CentresInPlace(Odds):
    def odds(self, study):
        study.exog[:] -= study.exog.mean(axis=0)
        return super().odds(study)


class GoesNegative(Odds):
    def odds(self, study):
        return super().odds(study) - 0.5


class Jitters(Odds):
    def odds(self, study):
        return super().odds(study) + 1e-2 * next(TICKS)


class FavoursEarlyRows(Odds):
    def odds(self, study):
        return super().odds(study) * np.linspace(1.1, 1, len(study.treatment))


class KeepsLambda(Odds):
    def odds(self, study):
        self.link = lambda logit: logit
        return super().odds(study)


class DiffersOnSparse(Odds):
    accepts_sparse = True

    def odds(self, study):
        return super().odds(study) + sparse.issparse(study.exog)


class MergesStrata(Odds):
    def strata(self, study):
        return 0 * study.strata


class DropsSurveyWeights(Odds):
    def survey(self, study):
        return study.sample_weight.mean()


class WeighsEqually(Odds):
    def odds(self, study):
        return 1


BROKEN_METHODS = {
    CentresInPlace: "input",
    GoesNegative: "contract",
    Jitters: "determinism",
    FavoursEarlyRows: "row_order",
    KeepsLambda: "pickle",
    DiffersOnSparse: "sparse",
    MergesStrata: "strata",
    DropsSurveyWeights: "survey",
    WeighsEqually: "recovery",
}


@pytest.mark.parametrize("name", BUILT_IN["method"])
def test_built_in_methods_conform(name):
    check_method(name)


@pytest.mark.parametrize(("plugin", "check"), BROKEN_METHODS.items())
def test_a_broken_method_fails_its_check_first(plugin, check):
    assert failures(check_method, plugin())[0] == check


def test_weights_for_another_estimand_fail():
    assert failures(check_method, Odds(), estimand="ate") == ["recovery"]


def test_an_estimator_that_wrongly_claims_to_need_no_matches_fails():
    estimator = Plain()
    estimator.needs_matches = False
    assert failures(check_estimator, estimator) == ["contract"]


def test_the_plugins_that_the_broken_ones_derive_from_conform():
    instance = Centred()
    check_representation(instance)
    check_representation(Signs())
    check_estimator(Plain(), estimand="att")
    check_method(Odds())
    assert vars(instance) == {}


@pytest.mark.parametrize(("plugin", "check"), BROKEN_REPRESENTATIONS.items())
def test_a_broken_representation_fails_its_check_alone(plugin, check):
    assert failures(check_representation, plugin()) == [check]


@pytest.mark.parametrize(("plugin", "check"), BROKEN_ESTIMATORS.items())
def test_a_broken_estimator_fails_its_check_first(plugin, check):
    assert failures(check_estimator, plugin())[0] == check


def test_every_check_has_a_plugin_that_breaks_it():
    assert set(BROKEN_REPRESENTATIONS.values()) == set(BROKEN_ESTIMATORS.values()) == set(CHECKS)
    assert set(BROKEN_METHODS.values()) == set(METHOD_CHECKS)
