"""What the plug-ins need around them in a replay."""

import argparse
from collections.abc import Callable
from typing import Any

from lociq.cli.plugins import experts
from lociq.model.model import Model
from lociq.plugins.experts.contexts import ContextSources
from lociq.sim.learning import compare
from lociq.sim.outcome import Outcome
from lociq.sim.replay import Replay
from lociq.traces.trace import Trace


def further_columns(args: argparse.Namespace, model: Model) -> list[str]:
    """Those that have to be read from the trace, besides the model's."""
    return ContextSources(args.context, model).outside if args.context else []


def prepare(
    args: argparse.Namespace,
    replay: Replay,
    play: Callable[[argparse.Namespace, Model, Trace], Outcome],
) -> Callable[[Outcome], dict[str, Any]]:
    """Set the replay up. Return a function that gives what to add to its outcome's extras.

    `play` runs another replay, to compare with.
    """
    if experts.chooses(args):
        from lociq.sim.experts import ExpertReplay  # only experts need onnx, which is slow to load

        ExpertReplay(replay, args.label_delay, experts.simulated_peers(args))

    def finish(outcome: Outcome) -> dict[str, Any]:
        if not (args.learn and args.label_every):
            return {}
        unlearning = argparse.Namespace(**vars(args) | {"learn": None, "broker": None})
        frozen = play(unlearning, replay.playlist.model, replay.playlist.trace)
        return {"learning": compare(outcome, frozen, args.label_every, args.label_delay)}

    return finish
