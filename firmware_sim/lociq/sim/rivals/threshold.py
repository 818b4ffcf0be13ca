"""The rival that most people would build: a threshold with delays, which sends each change."""

import numpy as np

from lociq.common.errors import LociqError
from lociq.model.history import decisions
from lociq.model.rules import in_words, parse_rules
from lociq.model.rules_file import RulesFile, write_rules
from lociq.sim.rivals.inputs import RivalInputs, RivalRun
from lociq.sim.rivals.labels import on_change
from lociq.sim.series import NO_STATE, StateSeries, moments


def with_delays(inputs: RivalInputs, factor: float) -> RivalRun:
    """The rule with the truest history, its delays times `factor`. Shorter ones tell sooner."""
    if not inputs.best_rule:
        raise LociqError("no threshold fits this trace: it needs labels, of two to four states")
    entries = [
        entry._replace(delay_on_s=factor * entry.delay_on_s, delay_off_s=factor * entry.delay_off_s)
        for entry in RulesFile(inputs.best_rule).states()
    ]
    rule, trace = parse_rules(write_rules(entries)), inputs.playlist.elapsed
    codes = dict(zip(trace.classes, inputs.playlist.right_states, strict=True))
    values = trace.values[:, [trace.features.index(name) for name in rule.inputs]]
    source, known_s, began_s, states = zip(
        *(
            (source, known_at, change.at, codes.get(change.state, NO_STATE))
            for source, rows in enumerate(trace.rows_by_source())
            for known_at, change in decisions(rule, trace.times_s[rows], values[rows])
            if change.state
        ),
        strict=True,
    )
    shown = StateSeries.of(moments(source, known_s), states).at(inputs.moments)[0]
    history = StateSeries.of(moments(source, began_s), states).at(inputs.moments)[0]
    messages = {"": on_change(inputs, shown)}
    return RivalRun(shown, np.ones(len(shown)), messages, history, in_words(rule))
