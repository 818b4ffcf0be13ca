"""Input checks for a model that was trained without them, from what its codebook tells.

A codebook holds each feature's mean and spread, and which features its cuts depend on. It does not
tell how long a sensor may hold still, or which readings are familiar, so those checks are off.
"""

import numpy as np

from lociq.common.arrays import Floats
from lociq.protocol.codebook import STEPS_PER_SPREAD, Codebook
from lociq.protocol.limits import NEVER, TOLERATED_IMPORTANCE, SensorLimits
from lociq.protocol.part import DevicePart

_MISSING_READINGS = 30
"""More than a trained limit usually is, since a column may be one that comes and goes."""
_USUAL_SPREADS = 3.0
_MARGIN_RANGES, _MARGIN_MEANS = 2.0, 0.75
"""The spread leaves out rare values, so for a steady feature the margin is a share of its mean."""
_TOLERATED_SHARE = 0.02
_ZERO_SPREADS = 6.0
"""If a mean is this far from 0, at most 3% of training was zeros, by Cantelli's inequality."""
_MANY_COLUMNS = 16
"""A machine that is off may zero a few columns, but so many have a temperature or some noise."""


def unscaled(codebook: Codebook, scaled: Floats | float) -> Floats:
    """The values that the codebook scales to `scaled`. An unused feature gives its centre."""
    values = codebook.center + scaled / np.where(codebook.gain, codebook.gain, np.inf).astype(float)
    for depth in range(codebook.roots.max()):
        values = np.where(codebook.roots > depth, values * np.abs(values), values)
    return np.asarray(values)


def default_limits(part: DevicePart) -> SensorLimits:
    codebook = part.codebook
    used = codebook.gain != 0
    loadings = np.abs(codebook.projection[:, codebook.cut_axis].astype(np.int64)) * used[:, None]
    shares = loadings**2 / np.maximum((loadings**2).sum(axis=0), 1)

    # A rare class may lie many spreads out. The cuts that depend most on a feature reach that far.
    main = (shares > 0) & (shares >= shares.max(axis=1, keepdims=True) / 2)
    reach = (main * np.abs(codebook.cut_at) / np.maximum(loadings, 1)).max(axis=1)
    usual = np.maximum(reach, _USUAL_SPREADS * STEPS_PER_SPREAD)
    low, high = np.sort([unscaled(codebook, -usual), unscaled(codebook, usual)], axis=0)
    margin = np.maximum(
        _MARGIN_RANGES * (high - low), _MARGIN_MEANS * np.abs(unscaled(codebook, 0))
    )
    margin[~used] = np.inf

    importance = np.rint(shares * TOLERATED_IMPORTANCE / _TOLERATED_SHARE).mean(axis=1)
    zero_spreads = np.abs(codebook.center.astype(float) * codebook.gain) / STEPS_PER_SPREAD
    has_offset = len(used) > 1 and zero_spreads.max() > _ZERO_SPREADS
    never, nowhere = np.full(len(used), NEVER, np.int32), np.zeros(len(used), np.float32)
    with np.errstate(over="ignore"):
        return SensorLimits(
            low=(low - margin).astype(np.float32),
            high=(high + margin).astype(np.float32),
            missing_readings=np.where(used, np.int32(_MISSING_READINGS), never),
            intermittent=~used,
            still_readings=never,
            rest_low=nowhere,
            rest_high=nowhere,
            rest_readings=never,
            companion=np.zeros(len(used), np.uint16),
            companion_readings=never,
            importance=np.ceil(importance).astype(np.uint16),
            zeros_are_faulty=np.array(has_offset or len(part.columns) >= _MANY_COLUMNS),
        )
