"""One call of each kernel, from which the compiled module takes its types."""

import numpy as np

from lociq.inference.backend import Backend
from lociq.inference.checks import InputMonitor
from lociq.inference.encoder import Encoder
from lociq.inference.regret import Regret
from lociq.inference.stage import Hold, Recall
from lociq.protocol.codebook import Codebook
from lociq.protocol.part import DevicePart
from lociq.protocol.timing import Habit, Memory, Summary, Timing


def call_each_kernel(backend: Backend) -> None:
    """Call each kernel as an agent does. Only the types matter."""
    codebook = Codebook(
        roots=np.zeros(1, np.uint8),
        center=np.zeros(1, np.float32),
        gain=np.ones(1, np.float32),
        projection=np.ones((1, 1), np.int16),
        cut_count=np.ones(1, np.uint8),
        cut_axis=np.zeros(1, np.uint16),
        cut_at=np.zeros(1, np.float32),
        cut_step=np.ones(1, np.uint8),
        log_likelihood=np.zeros((1, 2, 2), np.int16),
        log_prior=np.zeros(2, np.int16),
        class_weight=np.ones(2, np.float32),
    )
    encoder, row = Encoder(codebook, backend), np.zeros((1, 1), np.float32)
    encoder.posteriors(encoder.encode(row))
    regret = Regret(encoder, 1.0)
    regret.scan(row)  # the first reading takes another path than those after it
    regret.scan(row)
    backend.pack_changes(np.zeros(1, np.uint8), np.zeros(1, np.uint8))
    InputMonitor(DevicePart(("x",), ("a", "b"), codebook, 1.0), backend).take(row)
    Hold(Timing((Habit.UNKNOWN,), (1.0,)), 1.0, backend).take(np.zeros(1), row, 0.0, 1)
    Recall(Memory((Summary("mean", 1),), np.ones((2, 1), np.float32)), backend).take(row)
    backend.decimals(np.frombuffer(b"1\n", np.uint8), ord(","), ord("."), np.ones(1, bool))
