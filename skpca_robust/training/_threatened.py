"""What the classifiers that train against a threat share."""

from copy import copy
from typing import Any, Self

from sklearn.base import ClassifierMixin

from ..convert._callers import feeding_pipeline
from ..convert._recoding import check_labels_reach_workers, is_binary_problem
from ..data._columns import PlainSettings
from ..threat._fields import as_list
from ..threat._threat import Threat, threat_of


class ThreatenedClassifier(ClassifierMixin, PlainSettings):
    """A classifier whose threat is on the raw rows of the pipeline that holds it."""

    threat: Threat | None

    def set_params(self, **params: Any) -> Self:
        """Set parameters; ``threat__eps`` and the like reach the threat's fields.

        Parameters
        ----------
        **params : dict
            Parameters by name.

        Returns
        -------
        self
            The classifier, with its own copy of a threat that was changed.
        """
        if any(name.startswith("threat__") for name in params):
            # A scorer may hold the same threat, and must go on meaning what it did.
            threat = params.get("threat", self.threat)
            if threat is None:
                raise ValueError(
                    "threat is None, so it has no fields to set. Pass threat=Threat(...)."
                )
            params["threat"] = copy(threat)
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        # The last moment at which the user's labels are in sight.
        for setting, named in self._named_labels().items():
            check_labels_reach_workers(named, setting)
        twin = super().__sklearn_clone__()
        vars(twin).update(self._feeder())
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | self._feeder()

    def _feeder(self) -> dict[str, Any]:
        """Mark a copy that must find this pipeline in `fit`, or else refuse."""
        token = feeding_pipeline(self) if self._needs_raw_rows else None
        return {"_fed_by": token} if token else {}

    def _named_labels(self) -> dict[str, list[Any]]:
        """Return the labels that each setting names."""
        return {"the threat's classes": as_list(getattr(self.threat, "classes", None))}

    @property
    def _is_adversarial(self) -> bool:
        return self.threat is not None

    @property
    def _needs_raw_rows(self) -> bool:
        return self._is_adversarial or getattr(self, "augment", None) is not None

    def _threat(self) -> Threat:
        """Return the threat, or what the shorthand stands for."""
        return threat_of(self)

    def _check_named_classes(self) -> None:
        if self._threat().classes is not None and is_binary_problem():
            raise ValueError(
                "A wrapper such as OneVsRestClassifier recodes the labels in each of its "
                "two-class problems, so the threat's classes cannot name them. Drop the "
                "wrapper: this classifier takes many classes."
            )
