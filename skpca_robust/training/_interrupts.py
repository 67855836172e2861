"""Tell Ctrl-C from the KeyboardInterrupt by which a skorch callback asks to stop."""

import signal
import threading
from collections.abc import Callable
from types import FrameType


def asks_to_stop(callbacks: Callable[[], None]) -> bool:
    """Run the callbacks, and say whether one raised it. Ctrl-C is raised again."""
    handler, pressed = signal.getsignal(signal.SIGINT), []

    def note(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)  # type: ignore[misc, operator]
        except KeyboardInterrupt as interrupt:
            pressed.append(interrupt)
            raise

    # No other thread gets signals.
    if callable(handler) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, note)
    try:
        callbacks()
        stops = False
    except KeyboardInterrupt:
        stops = True
    finally:
        if signal.getsignal(signal.SIGINT) is note:
            signal.signal(signal.SIGINT, handler)
    if pressed:
        raise pressed[0]
    return stops
