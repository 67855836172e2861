"""The one description of an attacker."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import numpy as np

from ..data._columns import Bounds, LabelledValues, PerFeature, plain
from ..data._params import check_size
from ..data._saving import saved_by_name
from ._fields import check_fields, is_several
from ._json import from_json, is_null, to_json
from ._sentences import sentences

Norms = str | Sequence[str]
Radii = float | Sequence[float]

ORDERS = {"l1": 1.0, "l2": 2.0, "linf": np.inf}
SHORTHAND = ("norm", "eps", "bounds", "feature_scale")
# It suits values of about unit size, and no others.
DEFAULT_RADIUS = 0.1


@saved_by_name
@dataclass(eq=False, repr=False)
class Threat:
    """What an attacker may do to a row, in the units of the pipeline's input.

    Training, scoring, certifying and plotting all take it. Columns go by name, or
    by position. A missing value stays missing. A search can vary each field, as in
    ``mlp__threat__eps``. ``print(threat)`` says it in sentences.

    Parameters
    ----------
    norm : {"l1", "l2", "linf"} or tuple of those, default="linf"
        How the moves of the numeric columns add up. With several norms, the
        attacker may choose any one of them.
    eps : float, tuple of float or None, default=None
        The radius, one for each norm. None is 0.1, for values of about unit size. It
        must be given beside `feature_scale` or `relative`, which it multiplies.
    bounds : (low, high), dict or None, default=(0, 1)
        The valid range of each numeric column that may change. Each side is a
        number, one number a column, a mapping from columns, or None to leave it
        open; ``{column: (low, high)}`` works too. In place of a number, name a
        column that cannot change: a row that is already past it may stay, or move
        toward it, and a missing value there leaves the side open.
    feature_scale : float, array-like, dict or None, default=None
        A move is measured as ``delta / feature_scale``, and 0 freezes a column.
        Columns that a mapping leaves out have scale 1.
    mutable : list of columns or None, default=None
        The columns that the attacker may change; None is all. The others may hold
        text, need no bounds, and may pass through any step that does not also read
        a mutable column.
    direction : dict or None, default=None
        ``{column: "up" or "down"}``, for columns that move one way only.
    integer : list of columns or None, default=None
        The columns that move in whole steps.
    categorical : list or None, default=None
        The mutable columns whose value may be swapped for any category that the
        fitted encoder knows. A list inside the list is a group of columns that are
        already one-hot. Swaps cost no `eps`.
    max_swaps : int, default=1
        How many categorical columns may change in one row.
    classes : list of labels or None, default=None
        The true classes whose rows attack; None is all. Other rows are scored as
        they are.
    relative : dict or None, default=None
        ``{column: share}``: the column's unit is that share of the row's own absolute
        value, in place of `feature_scale`. So a 0 cannot move.
    transitions : dict or None, default=None
        ``{column: {from: [to, ...]}}``, for columns in `categorical`. No other swap is
        allowed there. For a one-hot group, the key is a tuple of its columns, and
        those are its categories.
    missing : list, dict or None, default=None
        Values such as -9 that stand for a missing value: one list for all columns, or
        ``{column: [values]}``. Like NaN they stay as they are, need not lie within the
        bounds, and are never moved to.
    rules : list of str or None, default=None
        Linear rules between numeric columns, such as ``"Amount <= 0.9 * Price"``: two
        formulas joined by ``<=`` or ``>=``. Put a name in backticks if it is not one
        word; an array's columns are ``x0``, ``x1`` and so on. A row that already breaks
        a rule may stay, or move toward it, and a rule does not bind a row in which one
        of its columns is missing. Attacks, proofs, training and the guard all use them.
    valid : callable or None, default=None
        ``valid(X, X_changed) -> mask``, for any other rule. It gets two tables like
        `X`, and must judge each row by itself. No change that fails it counts as an
        adversarial example. Certificates and private training ignore it, which enlarges
        the threat.

    See Also
    --------
    RobustnessScorer : Score a fitted pipeline against a threat.
    RobustMLPClassifier : Train against one.
    robust_radius : How large a threat each row withstands.

    Examples
    --------
    >>> from skpca_robust import Threat
    >>> threat = Threat(
    ...     "linf", 1.0, mutable=["Income", "Job"], relative={"Income": 0.2},
    ...     bounds=(0, None), direction={"Income": "up"}, categorical=["Job"],
    ...     transitions={"Job": {"part-time": ["full-time"]}}, classes=["bad"],
    ... )
    >>> print(threat)
    A row of class 'bad' may be changed as follows.
    - 'Income' may rise by up to 20% of its size, and stays at or above 0.
    - 'Job' may change only from 'part-time' to 'full-time'.
    - Nothing else changes, and a missing value stays missing.
    >>> Threat("l2", 0.5).set_params(eps=2.0)
    Threat('l2', 2.0)
    """

    norm: Norms = "linf"
    eps: Radii | None = None
    _: KW_ONLY
    bounds: Bounds | None = (0, 1)
    feature_scale: PerFeature | None = None
    mutable: Any = None
    direction: Mapping[Any, str] | None = None
    integer: Any = None
    categorical: Any = None
    max_swaps: int = 1
    classes: Any = None
    relative: Mapping[Any, float] | None = None
    transitions: Mapping[Any, Mapping[Any, Any]] | None = None
    missing: Any = None
    rules: Sequence[str] | None = None
    valid: Callable[[Any, Any], Any] | None = None

    def __post_init__(self) -> None:
        budgets(self.norm, self.eps)
        check_fields(self)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the fields.

        Parameters
        ----------
        deep : bool, default=True
            Ignored: no field is an estimator.

        Returns
        -------
        dict
            Each field by name.
        """
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Set some fields. If one is wrong, none changes.

        Parameters
        ----------
        **params : dict
            Fields by name.

        Returns
        -------
        Threat
            This threat.
        """
        _check_names(params)
        vars(self).update(vars(replace(self, **params)))
        return self

    def to_dict(self) -> dict[str, Any]:
        """Return the fields in a form that :func:`json.dumps` takes.

        What strict JSON lacks is spelt out: infinity as ``{"$float": "inf"}``, and a
        mapping whose keys are not text as ``{"$items": [[key, value], ...]}``.

        Returns
        -------
        dict
            Each field by name, but for `valid`: a threat that has one is refused.

        Examples
        --------
        >>> import json
        >>> from skpca_robust import Threat
        >>> threat = Threat("l2", 1.0, bounds=(0, None), feature_scale={"Income": 50})
        >>> Threat.from_dict(json.loads(json.dumps(threat.to_dict())))
        Threat('l2', 1.0, bounds=(0, None), feature_scale={'Income': 50})
        """
        state = self.__getstate__()
        if state.pop("valid") is not None:
            raise ValueError(
                "This threat holds a function, valid, which JSON has no form for. State "
                "it in rules if it is linear, or save the threat with pickle."
            )
        return {name: to_json(value, name) for name, value in state.items()}

    @classmethod
    def from_dict(cls, params: Mapping[str, Any]) -> Self:
        """Build a threat from what :meth:`to_dict` gave.

        Parameters
        ----------
        params : dict
            Fields by name. Those that are left out take their defaults.

        Returns
        -------
        Threat
            A threat that equals the one that gave `params`.
        """
        if not isinstance(params, Mapping):
            raise TypeError(
                f"Threat.from_dict takes a dict, got {type(params).__name__}. Read JSON "
                "text with json.loads first."
            )
        _check_names(params)
        given = {name: from_json(value) for name, value in params.items()}
        for name in ("norm", "eps", "bounds"):
            if isinstance(given.get(name), list):
                given[name] = tuple(given[name])
        return cls(**given)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Threat) and same(self._meaning(), other._meaning())

    def _meaning(self) -> dict[str, Any]:
        return self.__getstate__() | {"eps": budgets(self.norm, self.eps)}

    def __repr__(self) -> str:
        changed = [
            f"{field.name}={getattr(self, field.name)!r}"
            for field in fields(self)[2:]
            if not same(getattr(self, field.name), field.default)
        ]
        radius = [] if self.eps is None else [repr(self.eps)]
        return f"Threat({', '.join([repr(self.norm), *radius, *changed])})"

    def __str__(self) -> str:
        return sentences(self, budgets(self.norm, self.eps))

    def __getstate__(self) -> dict[str, Any]:
        # A saved model should open without pandas or polars.
        state = self.get_params()
        for name in (
            "mutable",
            "integer",
            "categorical",
            "classes",
            "missing",
            "rules",
        ):
            state[name] = _plain_list(state[name])
        return state | {
            name: plain(state[name]) for name in ("bounds", "feature_scale", "relative")
        }


def _check_names(params: Mapping[str, Any]) -> None:
    known = [field.name for field in fields(Threat)]
    for name in (name for name in params if name not in known):
        raise ValueError(f"Threat has no field {name!r}. Use one of {known}.")


def threat_of(owner: Any) -> Threat:
    """Return the threat of a scorer or a classifier, or what its shorthand stands for."""
    if isinstance(getattr(owner, "norm", None), Threat):
        raise TypeError("A Threat was given as norm. Pass it by name: threat=...")
    if owner.threat is None:
        given = {name: getattr(owner, name) for name in changed_shorthand(owner)}
        return Threat(**given)
    if not isinstance(owner.threat, Threat):
        raise TypeError(f"threat must be a Threat or None, got {owner.threat!r}.")
    for name in changed_shorthand(owner):
        raise ValueError(
            f"{name}={getattr(owner, name)!r} was given beside a threat, which has its "
            f"own. Set it there: Threat({name}=...), or threat__{name} in a search."
        )
    return replace(owner.threat)


def changed_shorthand(owner: Any) -> list[str]:
    """Return the names of the shorthand arguments that differ from their defaults."""
    defaults = Threat().get_params()
    given = {name: getattr(owner, name, defaults[name]) for name in SHORTHAND}
    if given["norm"] is None:
        del given["norm"]
    return [name for name, value in given.items() if not same(value, defaults[name])]


def without_old_default(state: dict[str, Any]) -> dict[str, Any]:
    """Migrate an owner of format 3 or earlier, which held 0.1 for an eps not given."""
    is_unused = state.get("threat") is not None and same(state["eps"], DEFAULT_RADIUS)
    return state | {"eps": None} if is_unused else state


def budgets(norm: Norms, eps: Radii | None) -> tuple[tuple[str, float], ...]:
    """Pair each norm with its radius."""
    eps = DEFAULT_RADIUS if eps is None else eps
    norms: list[Any] = list(norm) if isinstance(norm, list | tuple) else [norm]
    radii: list[Any] = list(eps) if np.ndim(eps) else [eps]  # type: ignore[arg-type]
    if not norms or not all(isinstance(n, str) and n in ORDERS for n in norms):
        raise ValueError(
            f"norm must be 'l1', 'l2', 'linf' or a tuple of those, got {norm!r}."
        )
    if len(norms) != len(radii):
        raise ValueError(
            f"norm={norm!r} and eps={eps!r} differ in length. Give one eps for each "
            "norm; robustness_curve tries several radii in one norm."
        )
    for radius in radii:
        check_size(radius, "eps", zero=True)
    return tuple(zip(norms, map(float, radii), strict=True))


def same(first: Any, second: Any) -> bool:
    """Compare settings by value, whatever containers hold them."""

    def value_of(setting: Any) -> Any:
        if hasattr(setting, "iloc") and setting.ndim == 1:
            setting = setting.to_dict()
        if isinstance(setting, LabelledValues):
            setting = dict(zip(setting.labels, setting.values, strict=True))
        if isinstance(setting, Mapping):
            return {key: value_of(value) for key, value in setting.items()}
        if hasattr(setting, "__array__"):
            setting = np.asarray(setting).tolist()
        if is_several(setting):
            return list(map(value_of, setting))
        # Python takes one object for equal to itself, inside a list.
        return np.nan if is_null(setting) else setting

    return [value_of(first)] == [value_of(second)]


def _plain_list(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain_list, value))
    if isinstance(value, Mapping):
        return {key: _plain_list(item) for key, item in value.items()}
    return value.to_list() if hasattr(value, "to_list") else value
