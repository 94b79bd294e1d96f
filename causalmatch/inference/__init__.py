"""Estimates with their covariance."""
