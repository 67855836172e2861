"""What the model layer reads from this library's classifiers."""

import numpy as np


class FittedNetwork:
    """A classifier with `coefs_` and `intercepts_`, or with `module_`."""

    classes_: np.ndarray
    bottleneck_: int | None
