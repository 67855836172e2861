"""Who is a member, and who is not: in the user's two tables, or in a search's fold."""

from collections import Counter
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np

from ..convert._parse import parse
from ..data._people import People, check_ids
from ..data._rows import Rows
from ..mechanisms._step import has_taken_groups
from ._raw_columns import check_same_columns


def people_of(
    estimator: Any, groups: tuple[Any, Any], sizes: tuple[int, int]
) -> tuple[People, np.ndarray]:
    """Return the people of the members' rows and then the others', and who is a member."""
    if all(side is None for side in groups):
        if any(has_taken_groups(step.estimator) for step in parse(estimator).walk()):
            raise ValueError(
                "This model was fitted with groups, and one person's rows are no "
                "independent trials. Pass groups_members and groups_non_members to "
                "evaluate, or groups_data to use this as a scorer."
            )
        return People(sum(sizes)), np.arange(sum(sizes)) < sizes[0]
    if any(side is None for side in groups):
        raise ValueError("Give both groups_members and groups_non_members, or neither.")
    names = "groups_members", "groups_non_members"
    members, others = map(check_ids, groups, sizes, names)
    people = People.with_ids(
        check_ids(members + others, sum(sizes), " with ".join(names))
    )
    if shared := set(members) & set(others):
        raise ValueError(
            f"{len(shared)} people have rows among both the members and the non-members. "
            "Split by person, as GroupShuffleSplit does, and give each their own id."
        )
    return people, np.arange(people.count) < len(set(members))


def not_among(
    data: Rows, others: Rows, y: Any, y_others: Any, people: People
) -> np.ndarray:
    """Return a mask of `data` with one copy of each row of `others` struck out.

    A person's rows go all together, or not at all.
    """
    check_same_columns(data, others)
    text = data.text(strict=True)
    unmatched = Counter(_keys(others, y_others, text))
    keep = np.ones(len(data), dtype=bool)
    if people.owners is None:
        for position, key in enumerate(_keys(data, y, text)):
            if unmatched[key]:
                unmatched[key] -= 1
                keep[position] = False
    else:
        owned: list[Counter[Any]] = [Counter() for _ in range(people.count)]
        for person, key in zip(people.owners, _keys(data, y, text), strict=True):
            owned[person][key] += 1
        # A member with few rows could pass for a part of somebody with many.
        is_kept = np.ones(people.count, dtype=bool)
        for person in np.argsort([-own.total() for own in owned], kind="stable"):
            if all(unmatched[key] >= count for key, count in owned[person].items()):
                unmatched.subtract(owned[person])
                is_kept[person] = False
        keep = is_kept[people.owners]
    if unmatched.total() or not keep.any():
        whole = (
            "" if people.owners is None else ", and split by person, as GroupKFold does"
        )
        raise ValueError(
            f"data less the validation rows cannot be the training set: {unmatched.total()}"
            f" validation rows are not in data, and {keep.sum()} rows are left. Pass as "
            f"data the very X that the search is given{whole}."
        )
    return keep


def _keys(table: Rows, y: Any, text: list[int]) -> Iterator[tuple[int, Any]]:
    return zip(
        table.keys(text), repeat(None) if y is None else y.tolist(), strict=False
    )
