import numpy as np


def relative_error(output, reference):
    expected = np.asarray(reference, np.float64)
    return float(np.linalg.norm(output - expected) / (np.linalg.norm(expected) or 1.0))
