"""The package's own representations, methods and estimators, registered as any plugin's are."""

from collections.abc import Callable

from causalmatch.anchor.estimator import Anchor
from causalmatch.contracts import Estimator, Representation
from causalmatch.estimators.bias_corrected import BiasCorrected
from causalmatch.estimators.difference import Difference
from causalmatch.hookspecs import hookimpl
from causalmatch.methods.balanced import Balanced
from causalmatch.methods.cardinality import Cardinality
from causalmatch.methods.coarsened import CEM
from causalmatch.methods.entropy import Entropy
from causalmatch.methods.full import Full
from causalmatch.methods.ipw import IPW
from causalmatch.methods.nearest import Nearest, Optimal
from causalmatch.methods.study import Method
from causalmatch.methods.subclass import Subclass
from causalmatch.representations.euclidean import Euclidean
from causalmatch.representations.linear import JL
from causalmatch.representations.lpp import LPP
from causalmatch.representations.mahalanobis import Mahalanobis
from causalmatch.representations.pca import PCA
from causalmatch.representations.propensity import Propensity
from causalmatch.representations.random_match import RandomMatch
from causalmatch.representations.rhpt import RHPT


@hookimpl
def causalmatch_representations() -> dict[str, Callable[[], Representation]]:
    return {
        "rhpt": RHPT,
        "euclidean": Euclidean,
        "mahalanobis": Mahalanobis,
        "pca": PCA,
        "lpp": LPP,
        "jl": JL,
        "propensity": Propensity,
        "random": RandomMatch,
    }


@hookimpl
def causalmatch_methods() -> dict[str, Callable[[], Method]]:
    return {
        "balanced": Balanced,
        "nearest": Nearest,
        "optimal": Optimal,
        "full": Full,
        "subclass": Subclass,
        "cem": CEM,
        "cardinality": Cardinality,
        "entropy": Entropy,
        "ipw": IPW,
    }


@hookimpl
def causalmatch_estimators() -> dict[str, Callable[[], Estimator]]:
    return {"anchor": Anchor, "bias_corrected": BiasCorrected, "difference": Difference}
