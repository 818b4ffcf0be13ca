"""The state of learning as one bundle. A trial is not saved: the next label starts another.

The labelled readings are saved by the labels plug-in, and perhaps a little later. So this bundle
says how many of them there were, and the learners catch up on the rest when it is restored.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from lociq.common.bundle import Arrays, Format
from lociq.learn.learners import unpack as unpack_learner
from lociq.model.model import Model
from lociq.plugins.learning.accuracy import AccuracyHistory
from lociq.plugins.learning.promotion import LearnedRollout, Promoter
from lociq.plugins.learning.state import LearningState

FORMAT = Format("state of learning", b"LQLS", version=2, max_bytes=1 << 30, earlier=(1,))
"""Version 1 also held the labelled readings, as `lessons`."""
_TALLIES = {
    "league.votes": "votes",
    "league.right": "right",
    "league.merit": "skill",
    "league.variance": "variance",
}
"""The selector's arrays, by their saved names."""
_packed = lru_cache(maxsize=4)(Model.pack)


def packer(
    state: LearningState, promoter: Promoter, accuracy: AccuracyHistory
) -> Callable[[], bytes]:
    """Note what the central's thread may change, and return the slow rest as a job."""
    trainer, frozen, balance_bytes = state.trainer, state.frozen.model, promoter.limiter.balance
    meta = {
        "learners": trainer.names,
        "total": state.labelled.total,
        "corrections": state.corrections,
        "backlog": len(state.backlog),
        **state.drift.pack(),
        "promotion": [promoter.refits, promoter.rollouts, promoter.tainted, balance_bytes],
        "history": list(promoter.history),
    }
    arrays: Arrays = {
        "audits": np.array(state.drift.audits, np.float32),
        "record": accuracy.bins.copy(),
    }

    def pack() -> bytes:
        selector = trainer.selector
        arrays["frozen"] = np.frombuffer(_packed(frozen), np.uint8)
        arrays.update({key: getattr(selector, name) for key, name in _TALLIES.items()})
        for learner in selector.learners:
            arrays[f"learner.{learner.name}"] = np.frombuffer(learner.pack(), np.uint8)
        return FORMAT.pack(
            meta | {"leader": selector.leader, "held_back": len(selector.held_back)}, arrays
        )

    return pack


def restore(
    meta: dict[str, Any],
    arrays: Arrays,
    state: LearningState,
    promoter: Promoter,
    accuracy: AccuracyHistory,
) -> None:
    limiter = promoter.limiter
    promoter.refits, promoter.rollouts, promoter.tainted, limiter.balance = meta["promotion"]
    promoter.history.extend(LearnedRollout(*entry) for entry in meta["history"])
    accuracy.bins[:] = arrays["record"]
    state.drift.restore(meta, arrays["audits"])
    trainer, newer = state.trainer, state.labelled.total - meta["total"]
    corrected = meta["corrections"] != state.corrections
    promoter.tainted |= corrected and promoter.rollouts > 0
    if meta["learners"] != trainer.names or corrected or newer < 0:
        return  # the new learners have every labelled reading in their backlog
    selector = trainer.selector
    selector.learners = [
        unpack_learner(arrays[f"learner.{name}"].tobytes()) for name in trainer.names
    ]
    selector.leader = meta["leader"]
    for key, name in _TALLIES.items():
        getattr(selector, name)[...] = arrays[key]
    while len(state.backlog) > meta["backlog"] + newer:
        selector.held_back.append(state.backlog.popleft())
    while len(selector.held_back) > meta["held_back"]:
        selector.held_back.popleft()
    state.ranking = trainer.train([], with_teacher=True)
