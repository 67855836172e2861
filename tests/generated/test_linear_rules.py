"""The generator notices rules that are held too tightly."""

from skpca_robust.threat._rules import Rules

from .linear_rules import ROOMS
from .test_generator import NO_STEPS, finds

# One rule, which cuts the first row's box.
RULED = NO_STEPS | {
    "threat/valid/": 0,
    "threat/rules/given": 19,
    "threat/rules/count": 0,
    "threat/rules/0/room": ROOMS.index(0.3),
    "threat/rules/0/round": 0,
    "threat/integer/": 0,
}


def test_rules_that_leave_too_little_room_are_found(monkeypatch):
    room = Rules.room
    monkeypatch.setattr(Rules, "room", lambda rules: 0.9 * room(rules))
    assert finds("false proof", fixed=RULED, kind="plain")
