"""The kinds of NumPy array that hold a study's data on the host."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating]
type Integers = NDArray[np.signedinteger]
type Flags = NDArray[np.bool_]
