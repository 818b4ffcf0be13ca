"""What a reader must know before trusting a replay's figures."""

from collections.abc import Iterator

import numpy as np

from lociq.budget.settings import BudgetSettings
from lociq.model.features import usual_period_s
from lociq.model.model import Model
from lociq.sim.outcome import Outcome
from lociq.sim.plans import broken_cap
from lociq.sim.series import NO_STATE
from lociq.sim.summary import counted
from lociq.traces.names import listed
from lociq.traces.trace import UNLABELLED, Trace

FEW_LABELS = 100
"""Below this, an accuracy near 90% is uncertain by more than 6 points either way."""
FEW_CHANGES = 20
NOTABLE_SHARE = 0.005
_SAME_PACE = 1.5


def about_trace(model: Model, trace: Trace) -> Iterator[str]:
    """How the trace differs from the model's, where that would skew a replay unnoticed."""
    part = model.roles[0].part
    step_s, usual_s = model.period_s / (part.window_rows or 1), usual_period_s(trace)
    holds = part.rules or (part.timing and not part.timing.is_optional)
    is_paced = len(trace) > len(trace.sources) and not holds
    if trace.pace_is_guessed:
        yield (
            f"The trace has no times, so its rows are taken to be {usual_s:g} s apart, and the "
            "month is a guess; give --time-unit."
        )
    elif is_paced and not 1 / _SAME_PACE < usual_s / step_s < _SAME_PACE:
        yield (
            f"These rows are {usual_s:g} s apart, and the model's were {step_s:g} s; "
            "check the times, or give --time-unit."
        )
    unknown = trace.label[trace.labels_among(model.classes) == len(model.classes)]
    if len(unknown) and len(model.classes) > 1:
        names = listed([trace.classes[label] for label in np.unique(unknown)])
        share = len(unknown) / np.count_nonzero(trace.label != UNLABELLED)
        yield f"The model has no class {names}, so {share:.1%} of the labelled rows count as wrong."


def about_pace(outcome: Outcome, caps: BudgetSettings) -> Iterator[str]:
    if cap := broken_cap(outcome, caps):
        yield (
            f"Devices may spend in bursts, so this recording fits {cap} and its pace does not. "
            "Over a whole period they would hold more changes back, and be less accurate than here."
        )


def about_outcome(outcome: Outcome, loss: float) -> Iterator[str]:
    if loss:
        yield f"{loss:.1%} of lociq's messages were lost, and none of a rival's are."
    if (blank := outcome.spans.share(outcome.spans.state == NO_STATE)) > NOTABLE_SHARE:
        yield (
            f"No state is shown for {blank:.1%} of the time, which counts as wrong. lociq shows "
            "none when the input is unsound or unfamiliar, or when its news is lost or held back."
        )
    if outcome.accuracy is None:
        return
    if (labelled_rows := outcome.playlist.labelled_rows) < FEW_LABELS:
        yield f"Only {counted(labelled_rows, 'row')} had a label, so every accuracy is rough."
    if outcome.guessing_accuracy >= outcome.accuracy:
        yield (
            f"Always naming this trace's commonest state gets {outcome.guessing_accuracy:.1%}, "
            "for no bytes."
        )
    copies = np.count_nonzero(outcome.trace.label != UNLABELLED) / labelled_rows
    if (changes := round(outcome.detection().changes / copies)) < FEW_CHANGES:
        yield (
            f"The true state changes only {counted(changes, 'time')} within a source, "
            "so these figures rest on few events."
        )
