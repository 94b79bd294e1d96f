"""The objects that users hold: designs, models and their results."""

# Deep in a chain of imports it can take twice as long, as CPython's frame stack keeps growing and shrinking there.
import scipy.stats  # noqa: F401
