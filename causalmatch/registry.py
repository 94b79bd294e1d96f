"""Discovery of representations, methods and estimators, and their look-up by name."""

import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Any

import pandas as pd
import pluggy

from causalmatch import built_ins, hookspecs
from causalmatch.contracts import DISTRIBUTION, Component, Origin
from causalmatch.exceptions import PluginError, PluginWarning, spelled, warn
from causalmatch.representations.adapters import as_representation
from causalmatch.representations.propensity import Propensity
from causalmatch.version import __version__

REQUIRED = {"representation": ("fit", "transform"), "method": ("design",), "estimator": ("estimate",)}


@dataclass(frozen=True)
class _Entry:
    kind: str | None
    origin: Origin
    factory: Callable[[], Any] | None = None
    error: str | None = None


def list_plugins() -> pd.DataFrame:
    """What is registered and by whom. A plugin that failed to load has a row with its `error`."""
    return pd.DataFrame(
        [{"kind": entry.kind, **vars(entry.origin), "error": entry.error} for entry in _entries()]
    )


def resolve_representation(value: Any) -> Component:
    """A fresh representation, from a name, an instance, a scikit-learn estimator or scores."""
    component = resolve("representation", value if isinstance(value, str) else as_representation(value))
    if getattr(component.instance, "metric", None) not in ("euclidean", "hamming"):
        raise PluginError(
            f'The representation {component.origin.name!r} needs a metric of "euclidean" or "hamming".'
        )
    if isinstance(component.instance, Propensity) and component.instance.on is not None:
        inner = resolve_representation(component.instance.on)
        component.instance.on = inner.instance
        return Component(component.instance, component.origin, inner.origin)
    return component


def find_factory(kind: str, name: str) -> Callable[..., Any]:
    """What makes the component of this kind and name, for a caller that has settings for it."""
    entry = _find(kind, name, [entry for entry in _entries() if entry.kind == kind])
    assert entry.factory is not None
    return entry.factory


def resolve(kind: str, value: Any) -> Component:
    """A fresh "representation", "method" or "estimator", from a name or an instance."""
    if isinstance(value, type):
        raise TypeError(f"{kind} must be a name or an instance. Write {value.__name__}(), with parentheses.")
    entries = [entry for entry in _entries() if entry.kind == kind]
    if isinstance(value, str):
        entry = _find(kind, value, entries)
        assert entry.factory is not None
        component = Component(entry.factory(), entry.origin)
    else:
        unregistered = Origin(type(value).__name__)
        if type(value).__module__.partition(".")[0] == hookspecs.PROJECT:
            unregistered = Origin(type(value).__name__, DISTRIBUTION, __version__)
        component = Component(
            deepcopy(value), next((e.origin for e in entries if e.factory is type(value)), unregistered)
        )
    for member in REQUIRED[kind]:
        if not callable(getattr(component.instance, member, None)):
            raise PluginError(f"The {kind} {component.origin.name!r} has no {member} method.")
    return component


def _find(kind: str, name: str, entries: list[_Entry]) -> _Entry:
    distribution, _, bare = name.rpartition(":")
    claims = [entry for entry in entries if entry.origin.name == bare]
    if distribution:
        claims = [
            entry for entry in claims if _canonical(entry.origin.distribution) == _canonical(distribution)
        ]
    if claims and (len(claims) == 1 or claims[0].origin.distribution == DISTRIBUTION):
        return claims[0]
    if claims:
        choices = " or ".join(repr(_qualified(entry)) for entry in claims)
        raise PluginError(f"More than one plugin registers the {kind} {name!r}. Write {choices}.")
    known = ", ".join(map(repr, sorted({entry.origin.name for entry in entries})))
    listing = spelled("cm.list_plugins()", r="list_plugins()")
    broken = f" Some plugins failed to load: see {listing}." * any(entry.error for entry in _entries())
    raise PluginError(f"Unknown {kind} {name!r}. The known ones are {known}.{broken}")


def _qualified(entry: _Entry) -> str:
    return f"{entry.origin.distribution}:{entry.origin.name}"


def _canonical(distribution: str | None) -> str:
    """A distribution's name as pip compares it."""
    return re.sub(r"[-_.]+", "-", distribution or "").lower()


@cache
def _entries() -> tuple[_Entry, ...]:
    """Built-ins first. Each entry point loads by itself, so that a broken one takes no other down."""
    entries = _ask(built_ins, DISTRIBUTION, __version__)
    built_in = {(entry.kind, entry.origin.name) for entry in entries}
    problems = []
    for point in entry_points(group=hookspecs.PROJECT):
        assert point.dist is not None
        origin = Origin(point.name, point.dist.name, point.dist.version)
        try:
            found = _ask(point.load(), point.dist.name, point.dist.version)
        except (Exception, SystemExit) as error:
            found = [_Entry(None, origin, error=f"{type(error).__name__}: {error}")]
            problems.append(
                f"The plugin {origin.distribution} {origin.version} failed to load. {found[0].error}"
            )
        problems += [
            f"{entry.origin.name!r} is a built-in name. For the plugin's {entry.kind}, write {_qualified(entry)!r}."
            for entry in found
            if (entry.kind, entry.origin.name) in built_in
        ]
        entries += [entry for entry in found if entry not in entries]
    for problem in problems:
        warn(problem, PluginWarning)
    return tuple(entries)


def _ask(plugin: object, distribution: str, version: str) -> list[_Entry]:
    manager = pluggy.PluginManager(hookspecs.PROJECT)
    manager.add_hookspecs(hookspecs)
    manager.register(plugin)
    manager.check_pending()
    answers = [
        (kind, answer) for kind in REQUIRED for answer in getattr(manager.hook, f"causalmatch_{kind}s")()
    ]
    if not answers:
        raise PluginError("It registers nothing. Mark its hook with @cm.hookimpl, and return a dict from it.")
    for kind, answer in answers:
        if not (isinstance(answer, Mapping) and all(map(_is_registration, answer.items()))):
            raise PluginError(
                f"causalmatch_{kind}s must return a dict from names without a colon to classes; got {answer!r}."
            )
    return [
        _Entry(kind, Origin(name, distribution, version), factory)
        for kind, answer in answers
        for name, factory in answer.items()
    ]


def _is_registration(item: tuple[object, object]) -> bool:
    name, factory = item
    return isinstance(name, str) and ":" not in name and callable(factory)
