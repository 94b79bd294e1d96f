"""Causal effects from observational data, by matching.

Start with `Matching.from_formula(...).fit().summary()`, or with `Design` to match before seeing the outcome.
"""

import lazy_loader

# The public names are in __init__.pyi, and each loads on first use.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# `import *` leaves out the modules, so that it never replaces a user's `data`.
__all__ = sorted(set(_names) - {"contracts", "data", "exceptions", "rbridge", "search", "testing"})
