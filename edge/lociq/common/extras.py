"""What to tell a user who lacks one of lociq's optional parts."""

import os
import sys

_WITHOUT_32_BIT_WHEEL = {"coap": "lakers-python", "onnx": "onnxruntime", "central": "Numba"}


def remedy_for(extra: str) -> str:
    is_32_bit_arm = sys.maxsize < 1 << 32 and os.uname().machine.startswith(("arm", "aarch"))
    if is_32_bit_arm and (library := _WITHOUT_32_BIT_WHEEL.get(extra)):
        return (
            f"the extra [{extra}] cannot be installed here, since {library} has no wheel for"
            " 32-bit ARM; use the 64-bit Pi OS, which runs on a Zero 2 W or Pi 3 and later"
        )
    return f"install lociq with the extra [{extra}]"
