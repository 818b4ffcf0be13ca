"""The loop's state as one bundle. A trial is not saved: the next label starts another."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from lociq.common.bundle import Format
from lociq.common.errors import MalformedError
from lociq.model.model import Model
from lociq.plugins.learning.accuracy import AccuracyHistory
from lociq.plugins.learning.promotion import LearnedRollout, Promotion
from lociq.plugins.learning.state import LearningState

FORMAT = Format("state of learning", b"LQLS", version=1, max_bytes=1 << 30)
_packed = lru_cache(maxsize=1)(Model.pack)


def pack(school: LearningState, promotion: Promotion, record: AccuracyHistory) -> bytes:
    meta, arrays = school.pack()
    meta["promotion"] = [
        promotion.refits,
        promotion.rollouts,
        promotion.tainted,
        promotion.limiter.balance_bytes,
    ]
    meta["history"] = list(promotion.history)
    arrays["frozen"] = np.frombuffer(_packed(school.frozen.model), np.uint8)
    return FORMAT.pack(meta, arrays | {"record": record.bins})


def restore(
    saved: bytes,
    school_for: Callable[[Model], LearningState],
    promotion: Promotion,
    record: AccuracyHistory,
) -> LearningState:
    meta, arrays = FORMAT.unpack(saved)
    try:
        school = school_for(Model.unpack(arrays["frozen"].tobytes()))
        school.restore(meta, arrays)
        *counts, promotion.limiter.balance_bytes = meta["promotion"]
        promotion.refits, promotion.rollouts, promotion.tainted = counts
        promotion.history.extend(LearnedRollout(*entry) for entry in meta["history"])
        record.bins[:] = arrays["record"]
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise MalformedError(f"a damaged state of learning ({error!r})") from error
    return school
