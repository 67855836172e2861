"""The calls under way. scikit-learn has no other way to say what an estimator is in."""

import sys
from collections.abc import Iterator
from types import FrameType


def frames(innermost: FrameType | None = None) -> Iterator[FrameType]:
    """Yield the frames from that one outward; by default, from the caller's."""
    frame: FrameType | None = innermost or sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    """Return the name of the module whose code is running."""
    return frame.f_globals.get("__name__") or ""


def library_of(frame: FrameType) -> str:
    """Return the name of that module's package."""
    return module_of(frame).partition(".")[0]
