"""Anchor regression: its solvers, model and results, and the estimator that is built on it."""
