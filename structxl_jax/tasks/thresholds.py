"""Takes a threshold from the dev set, as far as the set's size bears that out."""

import numpy as np

_EXAMPLES_A_SLACK = 10


def fitted_threshold(
    threshold_T: np.ndarray, score_T: np.ndarray, usual: float, examples: int, slack: float
) -> float | None:
    """The nearest to the usual one whose score is within `slack` examples' worth of the best.

    None where the set is so small that the slack is over a tenth of it.
    """
    if examples < _EXAMPLES_A_SLACK * slack:
        return None
    good_T = threshold_T[score_T >= score_T.max() - slack / examples]
    return float(good_T[abs(good_T - usual).argmin()])
