"""Conformance checks for representations, methods and estimators, to call from a plugin's own tests."""

from causalmatch.testing.estimators import check_estimator
from causalmatch.testing.methods import check_method
from causalmatch.testing.representations import check_representation
from causalmatch.testing.runner import ConformanceError

__all__ = ["ConformanceError", "check_estimator", "check_method", "check_representation"]
