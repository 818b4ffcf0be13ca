"""Names for the array types that pass between packages."""

import numpy as np
from numpy.typing import NDArray

Readings = NDArray[np.float32]
"""Sensor values, one column per feature. NaN marks a missing value."""

Bins = NDArray[np.uint8]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
