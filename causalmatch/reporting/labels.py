"""The user's own words for variables and their levels, in tables and plots."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import pandas as pd

from causalmatch.data.covariates import Meaning
from causalmatch.exceptions import spelled, warn


class Labels:
    """Labels by the name of a variable, a term, a block, or a level as in "race[black]". Spaces don't count."""

    def __init__(self, given: Any = None) -> None:
        if not isinstance(given, Mapping | pd.Series | None):
            example = spelled('{"age": "Age, years"}', r='c(age = "Age, years")')
            raise ValueError(f"labels must map names to labels, as in {example}; got {given!r:.80}.")
        pairs = () if given is None else given.items()
        self._given = {str(name): str(label) for name, label in pairs if not pd.isna(label) and label != ""}
        self._squeezed = {_squeezed(name): label for name, label in self._given.items()}

    def get(self, *names: str) -> str | None:
        """The label of the first of `names` that has one."""
        found = (self._given.get(name) or self._squeezed.get(_squeezed(name)) for name in names)
        return next(filter(None, found), None)

    def variable(self, meaning: Meaning) -> str | None:
        """The label of a column's variable."""
        return self.get(meaning.variable, f"C({meaning.variable})")

    def level(self, name: str, meaning: Meaning) -> str | None:
        """The label of the level that a column marks."""
        return self.get(name, f"{meaning.variable}[{meaning.level}]")

    def row(self, name: str, meaning: Meaning) -> str:
        """What a column is called where it stands alone."""
        variable = self.variable(meaning)
        if (gaps := re.fullmatch(r"missing\((.*)\)", name)) and not self.get(name):
            parts = [self.get(part) or part for part in gaps[1].split(", ")]
            return name if ", ".join(parts) == gaps[1] else f"Missing: {'; '.join(parts)}"
        if meaning.level is None:
            is_part = name != meaning.variable and name.startswith(meaning.variable)
            return self.get(name) or (
                name.replace(meaning.variable, variable, 1) if variable and is_part else name
            )
        level = self.level(name, meaning)
        return f"{variable}: {level or meaning.level}" if variable else level or name

    def effect(self, key: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
        """An effect's outcome, subgroup and level in the user's words. `variables` says whose levels they are."""
        return {
            part: self._levels(variables[part], text) if part in variables else self.get(text) or text
            for part, text in key.items()
        }

    def _levels(self, variable: str, text: str) -> str:
        """The label of a level, or those of each level of crossed variables, as in "sex:age" and "F:old"."""
        # A subgroup's level that is a number holds its variable's name already.
        label = self.get(text if text.startswith(f"{variable}[") else f"{variable}[{text}]")
        if label is None and 0 < variable.count(":") == text.count(":"):
            return ":".join(map(self._levels, variable.split(":"), text.split(":")))
        return label or text

    def warn_of_misspellings(self, shown: Iterable[str], others: Iterable[object]) -> None:
        """A codebook may name anything, so only a near miss of a `shown` name that lacks a label is doubted."""
        shown = list(shown)
        known = {_squeezed(str(name)) for name in [*shown, *others]}
        unlabelled = [name for name in shown if self.get(name) is None]
        for name in self._given:
            if _squeezed(name) in known or name.startswith("C("):
                continue
            if close := get_close_matches(name, unlabelled, n=1, cutoff=0.8):
                warn(f"labels names {name!r}, which isn't here. Did you mean {close[0]!r}?")


def _squeezed(name: str) -> str:
    return "".join(name.split())
