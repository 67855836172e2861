"""The categories of fit that a column's encoders do not list, and that swaps must reach."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import count
from numbers import Real
from typing import Any

from ..data._frames import categories
from ..data._rows import Rows
from ._ops import Lookup, Op, Opaque


@dataclass
class Unlisted:
    """What the steps leave open about the mutable raw columns.

    Attributes
    ----------
    complete, partial
        The columns of which some encoder lists every category; and what those encoders
        list that forget some.
    pooled, unencoded
        The category that a step gives in place of the rare ones; and the columns in which
        no encoder follows that step.
    spelled
        The columns in which an encoder tells apart even the values that it has not seen.
    fillers
        A word that an imputer writes, and that the data may hold too.
    """

    complete: set[int] = field(default_factory=set)
    partial: dict[int, set[Any]] = field(default_factory=dict)
    pooled: dict[int, Any] = field(default_factory=dict)
    unencoded: set[int] = field(default_factory=set)
    spelled: set[int] = field(default_factory=set)
    fillers: dict[int, Any] = field(default_factory=dict)

    def note(self, op: Op, position: int, column: int, values: list[Any]) -> None:
        """Record that an op lists these values for a raw column, at this input of its."""
        self.unencoded.discard(column)
        if not isinstance(op, Lookup) or position not in op.forgets:
            self.complete.add(column)
            return
        self.partial.setdefault(column, set()).update(values)
        if op.pooled is not None:
            self.pooled.setdefault(column, op.pooled)
            self.unencoded.add(column)

    def add_to(
        self,
        known: Mapping[int, list[Any]],
        table: Rows,
        absent: Mapping[int, set[Any]],
    ) -> list[Opaque]:
        """Complete the `known` categories of the columns in `absent`, but for its values.

        Return an op that says so, if some may still be lacking.
        """
        lacking = []
        for j in sorted({*self.partial, *self.fillers} & {*known} & {*absent}):
            shown = dict.fromkeys([*table.column(j), *categories(table.data, j)])
            if j in self.fillers and self.fillers[j] in table.column(j).tolist():
                known[j].append(self.fillers[j])
            is_open = j in self.partial and j not in self.complete
            if j in self.pooled and (word := self.pooled[j]) in known[j]:
                # A later encoder has met it, so some category was rare.
                is_open = True
                if word not in shown:
                    known[j].remove(word)
            taken = {*known[j], *absent[j], None}
            others = [value for value in shown if value not in taken]
            if is_open and j in self.spelled and j not in self.complete:
                known[j] += others
                lacking.append(table.columns.label(j))
            elif is_open and self.partial[j].issuperset(known[j]):
                # All that are not listed act alike, so one stands for them.
                # A model that gets the column as numbers would fail on a pooled word.
                if not (j in self.unencoded and _mixes(known[j], self.pooled[j])):
                    others = others or _made_up(known[j], taken, self.pooled.get(j))
                known[j] += others[:1]
                lacking += [table.columns.label(j)] * (not others)
        reason = (
            f"The encoder of columns {lacking[:5]} does not list their categories. List "
            "the swaps in Threat(transitions=...)."
        )
        return [Opaque.inexact(reason)] if lacking else []


def _mixes(known: list[Any], pooled: Any) -> bool:
    return isinstance(pooled, str) and all(isinstance(value, Real) for value in known)


def _made_up(known: list[Any], taken: Collection[Any], pooled: Any) -> list[Any]:
    """Return a value of the same kind that is not taken, if we know one."""
    options: Any = ()
    if known and all(isinstance(value, bool) for value in known):
        options = False, True
    elif known and all(isinstance(value, Real) for value in known):
        options = count(max(known) + 1)
    elif known and all(isinstance(value, str) for value in known):
        word = pooled if isinstance(pooled, str) else "other"
        options = (word + "?" * length for length in count())
    return next(([value] for value in options if value not in taken), [])
