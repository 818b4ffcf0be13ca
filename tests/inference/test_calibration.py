import numpy as np
import pytest

from lociq.common.errors import MalformedError
from lociq.inference.calibration import Calibration

GAIN, OFFSET = np.float32([1, 1.02, 1, 0.5]), np.float32([0, 0, -1234.5, 3])


def test_only_corrected_features_cost_bytes_and_they_keep_three_digits():
    blob = Calibration(GAIN, OFFSET).pack()
    assert len(blob) == 2 + 3 * 4
    corrected = Calibration.unpack(blob, 4).apply(np.float32([[7.1, 100, 0, np.nan]]))
    assert corrected[0, 0] == np.float32(7.1)
    np.testing.assert_allclose(corrected[0], [7.1, 102, -1234.5, np.nan], rtol=2**-8)
    assert corrected.dtype == np.float32


@pytest.mark.parametrize(
    "blob", [b"", b"\2\0", b"\1", b"\1\x80", b"\1\x01\0\0\0\0", b"\1\x80\x80\x7f\0\0", b"\1\0\0"]
)
def test_a_damaged_calibration_is_refused(blob):
    with pytest.raises(MalformedError):
        Calibration.unpack(blob, 4)
