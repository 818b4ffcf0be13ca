"""Several devices, one decision; and LoadStar's polling against random and round-robin."""

from benchmarks.accuracy import trained
from benchmarks.scoring import cpu_seconds, report, trace_path
from lociq.budget.limit import Budget
from lociq.fleet.settings import CentralSettings
from lociq.model.model import Model
from lociq.model.train import TrainOptions, train
from lociq.plugins.loadstar.need import Measure
from lociq.plugins.loadstar.polling import Polling
from lociq.protocol.terms import Policy
from lociq.sim.playlist import as_fleet
from lociq.sim.replay import Replay, ReplayOptions
from lociq.traces.read import read_traces
from tests.support.fleet import small_model
from tests.support.groups import group_model, mixed_pumps

DSA_ROLES = ("T", "RA", "LA", "RL", "LL")
ROOM_ROLES = tuple(f"S{number}" for number in range(1, 8))
LONE_TRACES = ("occupancy", "arem", "hydraulic", "wall_robot", "gas_drift")
POLLED_SHARE = 0.2
FLEET = 10


def fused_model(trace, roles):
    return train(trace, TrainOptions(devices=tuple((role, f"{role}_*") for role in roles)))


def within_budget(name, model, trace, budget, at_least, dead=()):
    options = ReplayOptions(CentralSettings(budget=Budget(budget, "reading")), dead_roles=dead)
    outcome = Replay(model, trace, options).run()
    report(f"{name}: accuracy", outcome.accuracy, at_least)
    spent = outcome.bill.data_bytes / outcome.readings
    report(f"{name}: data bytes per reading", spent, at_most=budget)


def polled(model, trace, measure):
    options = ReplayOptions(CentralSettings(policy=Policy.POLLED))
    return Replay(model, trace, options, [Polling(measure, POLLED_SHARE)]).run()


def compare_polling(name, model, trace, must_win=False):
    """For lone devices Q_obs is Q2, so it is not played again."""
    rivals = (Measure.RANDOM, Measure.ROUND_ROBIN)
    found = {measure: polled(model, trace, measure).accuracy for measure in rivals}
    for measure, accuracy in found.items():
        report(f"{name}: accuracy by {measure}", accuracy)
    bar = round(max(found.values()) + 0.001, 3) if must_win else None
    for measure in (Measure.Q1, Measure.Q2, *[Measure.Q_OBS] * model.fused):
        report(f"{name}: accuracy by {measure}", polled(model, trace, measure).accuracy, bar)


def splits(folder):
    fitted = read_traces([trace_path(folder, "train")])
    return fitted, read_traces([trace_path(folder, "test")], features=fitted.features)


def run():
    lone = small_model()
    compare_polling("pumps", lone, mixed_pumps(20, 1000, seed=11), must_win=True)
    compare_polling("pumps as three", group_model(), mixed_pumps(12, 1000, 12), must_win=True)
    few = mixed_pumps(20, 200, seed=11)
    plain_s = cpu_seconds(lambda: polled(lone, few, Measure.ROUND_ROBIN), 1)
    for measure in (Measure.Q1, Measure.Q2):
        extra_s = cpu_seconds(lambda m=measure: polled(lone, few, m), 1) - plain_s
        report(f"pumps: µs per device and tick for {measure}", 1e6 * extra_s / len(few))

    fitted, test = splits("dsa")
    model = fused_model(fitted, DSA_ROLES)
    within_budget("dsa as five", model, test, 4, 0.87)
    for role in DSA_ROLES:
        within_budget(f"dsa without {role}", model, test, 4, 0.80, dead=(role,))
    compare_polling("dsa as five", model, test)

    fitted, test = splits("room_occupancy")
    model = fused_model(fitted, ROOM_ROLES)
    within_budget("room_occupancy as seven", model, test, 1, 0.88)
    compare_polling("room_occupancy as seven", model, test)

    for folder in LONE_TRACES:
        test = splits(folder)[1]
        fleet = test if len(test.sources) >= FLEET else as_fleet(test, FLEET)
        compare_polling(folder, Model.load(trained(folder)), fleet)
