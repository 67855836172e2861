"""The increasing functions that take a model's margin to the number that it gives."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit, logit

Name = Literal["identity", "exp", "logistic"]


class Link(NamedTuple):
    """From margins to outputs, and back."""

    output: Callable[[np.ndarray], np.ndarray]
    margin: Callable[[np.ndarray], np.ndarray]


LINKS: dict[Name, Link] = {
    "identity": Link(np.positive, np.positive),
    "exp": Link(np.exp, np.log),
    "logistic": Link(expit, logit),
}
