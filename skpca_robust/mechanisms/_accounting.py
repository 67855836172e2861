"""Keep one budget accountant across clones, and refuse copies that escape it."""

import copy
import os
import threading
from typing import Any, Self

from sklearn.base import BaseEstimator

# What a pickled estimator holds in place of its accountant.
DETACHED = "detached"

_LEDGER = threading.Lock()


class SharedAccountant(BaseEstimator):
    """An estimator whose `accountant` parameter is shared, and never copied."""

    accountant: Any

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "accountant":
            # A fork copies the accountant without pickling it.
            self._accountant_pid = None if value is None else os.getpid()

    def __sklearn_clone__(self) -> Self:
        return self._share_with(super().__sklearn_clone__())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return self._share_with(twin)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if self.accountant is not None:
            state.update(accountant=DETACHED, _accountant_pid=None)
        return state

    def _share_with(self, twin: Self) -> Self:
        twin.__dict__.update(
            accountant=self.accountant, _accountant_pid=self._accountant_pid
        )
        return twin

    def _check_budget(self, epsilon: float, delta: float) -> None:
        if self.accountant is None:
            return
        if self._accountant_pid != os.getpid() or self.accountant == DETACHED:
            raise RuntimeError(
                f"This {type(self).__name__} is a copy, from a pickle or in another "
                "process, so its accountant would never hear of the spend. Use n_jobs=1 "
                "or joblib's threading backend; after loading, set accountant again."
            )
        if not hasattr(self.accountant, "spend"):
            raise TypeError(
                "accountant must be a diffprivlib BudgetAccountant or None, got "
                f"{self.accountant!r}."
            )
        self.accountant.check(epsilon, delta)

    def _spend(self, epsilon: float, delta: float) -> None:
        if self.accountant is not None:
            with _LEDGER:
                self.accountant.spend(epsilon, delta)
