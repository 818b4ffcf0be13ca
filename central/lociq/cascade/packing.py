"""A plan and its stages as a lociq model, which a central can serve and devices can download."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lociq.cascade.plan import Plan
from lociq.cascade.query import DEVICE
from lociq.common.errors import LociqError, MalformedError
from lociq.inference.gate import STATES, Gate
from lociq.model.model import Model, PriceCurve, Role
from lociq.model.rules_part import carrier
from lociq.protocol.part import FORMAT, DevicePart

_NOTE = "cascade"


def pack(plan: Plan, blobs: Sequence[bytes]) -> Model:
    on_device = [(blobs[stage], float(plan.thresholds[stage])) for stage in plan.stages_on(DEVICE)]
    # The codebook only carries a verdict. With no gain, it bins every reading as unchecked.
    features = len(plan.features)
    codebook = replace(carrier(features, [1] * len(STATES)), gain=np.zeros(features, np.float32))
    part = DevicePart(
        plan.features,
        STATES,
        codebook,
        plan.period_s,
        attachments=Gate.attachments(on_device, final=not plan.chains) if on_device else {},
    )
    # Two plans may differ only past the device, and the central knows a device by its part's id.
    part.attachments["plan"] = plan.id.encode()
    if len(part.blob) > FORMAT.max_bytes - 1024:
        raise LociqError(
            f"the device's stages are over the limit of {FORMAT.max_bytes >> 20} MiB; "
            "place the largest on another node"
        )
    # No price bears on a cascade, so its curve is one point.
    curve = PriceCurve(np.ones(1), np.ones(1), np.ones(1), 1.0)
    arrays = {f"{_NOTE}.{n}": np.frombuffer(blob, np.uint8) for n, blob in enumerate(blobs)}
    notes = {_NOTE: plan.to_json()}
    return Model((Role("", part),), curve, plan.features, plan.columns, notes, arrays)


def is_cascade(model: Model) -> bool:
    return _NOTE in model.notes


def unpack(model: Model) -> tuple[Plan, list[bytes]]:
    plan = Plan.from_json(model.notes[_NOTE])
    try:
        return plan, [model.arrays[f"{_NOTE}.{n}"].tobytes() for n in range(len(plan.layout))]
    except KeyError as error:
        raise MalformedError("a cascade that lacks a stage's model") from error
