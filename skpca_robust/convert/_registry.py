"""The classes that earn a proof: for each, a converter and the settings that it has read.

A class must match exactly, and a setting that is not listed must be at its default. So
neither a subclass nor a library's new option can pass unseen.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache, partial
from inspect import Parameter, signature
from typing import Any, Literal, NamedTuple, TypeVar, cast

from ..graph._ops import Opaque
from ._parse import Step, library_of

Role = Literal["transformer", "classifier", "regressor", "wrapper", "container"]
Converter = TypeVar("Converter", bound=Callable[[Any], Any])


class Listing(NamedTuple):
    """What has been read of one class.

    `convert` takes the fitted estimator, and returns ops. For settings that it cannot
    follow it gives None, or an `Opaque` whose reason goes on from the step's name. Our own
    classes need no `settings`. If it `guides_attacks`, its ops also stand in for a
    subclass, or for a setting that is not listed. What `has_trees` is never probed.
    """

    convert: Callable[[Any], Any]
    settings: frozenset[str] | None
    guides_attacks: bool = False
    has_trees: bool = False


# By class; or by "library.Class", where that library must not be imported.
LISTED: dict[tuple[Role, type | str], Listing] = {}


def converts(
    role: Role, kind: type | str, settings: str | None = None, **flags: bool
) -> Callable[[Converter], Converter]:
    """List a class, with the names of its settings between spaces."""

    def register(convert: Converter) -> Converter:
        names = None if settings is None else frozenset(settings.split())
        LISTED[role, kind] = Listing(convert, names, **flags)
        return convert

    return register


transformer = partial(converts, "transformer")
classifier = partial(converts, "classifier")
trees = partial(converts, "classifier", has_trees=True)
regressor = partial(converts, "regressor")
regression_trees = partial(converts, "regressor", has_trees=True)


def listing_of(role: Role, kind: type) -> Listing | None:
    """Return what is listed for just this class."""
    name = f"{library_of(kind)}.{kind.__name__}"
    return LISTED.get((role, kind)) or LISTED.get((role, name))


def converted(role: Role, step: Step) -> Any:
    """Return what its converter makes of a step, or an `Opaque` that says why nothing."""
    listing = None if step.is_patched else listing_of(role, type(step.estimator))
    reason = unlisted_setting(step, listing) if listing else None
    if (
        listing
        and not reason
        and (found := listing.convert(step.estimator)) is not None
    ):
        if isinstance(found, Opaque):
            return replace(found, reason=f"{step} {found.reason}")
        return found
    if role in ("classifier", "regressor"):
        reason = reason or (
            f"{step} is not a {role} whose weights or trees can be read. A proof needs "
            f"a linear {role}, a ReLU network or trees."
        )
    return Opaque(reason or not_listed(step), is_unlisted=True)


def not_listed(step: Step) -> str:
    """Say that its class, or its own code, earns no proof."""
    return (
        f"{step} is not a step whose type and settings are known. Replace it with one that "
        "the manual lists."
    )


def unlisted_setting(step: Step, listing: Listing) -> str | None:
    """Name the settings that are neither listed nor at their defaults, if any."""
    if listing.settings is None:
        return None
    model, kind = step.estimator, cast(Hashable, type(step.estimator))
    defaults, takes_more = _defaults(kind)
    # CatBoost keeps no attribute for a setting.
    takes_more |= library_of(type(model)) == "catboost"
    values = {name: getattr(model, name, default) for name, default in defaults.items()}
    names = [
        name
        for name, value in (
            model.get_params(deep=False) if takes_more else values
        ).items()
        # skorch spells the settings of its parts as "optimizer__momentum".
        if name.partition("__")[0] not in listing.settings
        and not (name[0] == "_" or _is_same(value, defaults.get(name)))
    ]
    if not names:
        return None
    return (
        f"{step} has {', '.join(names)} set, and what that does to its output is not "
        "known. Leave that out, and refit."
    )


def _is_same(value: Any, default: Any) -> bool:
    return value is default or (type(value) is type(default) and value == default)


@cache
def _defaults(kind: type) -> tuple[dict[str, Any], bool]:
    """Return the default of each setting, and whether the class takes any others."""
    defaults: dict[str, Any] = {}
    for owner in kind.__mro__[:-1]:
        _, *parameters = signature(owner.__init__).parameters.values()  # type: ignore[misc]
        named = (
            p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        )
        defaults = {p.name: p.default for p in named} | defaults
        if not any(p.kind is Parameter.VAR_KEYWORD for p in parameters):
            return defaults, owner is not kind
    return defaults, True
