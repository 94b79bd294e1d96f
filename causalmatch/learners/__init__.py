"""Regressions of the outcome on the covariates."""
