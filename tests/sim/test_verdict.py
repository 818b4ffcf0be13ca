import pytest

from lociq.sim.plans import plan_bytes
from lociq.sim.points import Point
from lociq.sim.report.verdict import cheaper_setting, contest, dearer_setting

OURS = Point("ours", "", 0.9, 200)


@pytest.mark.parametrize(
    ("accuracy", "month_bytes", "winner", "words"),
    [
        (0.95, 290, "rival", "A rival wins: it is more accurate within the budget"),
        (0.898, 100, "rival", "A rival wins: it is as accurate for fewer bytes"),
        (0.903, 220, "tie", "It is a tie: it does as well"),
        (0.95, 800, "lociq", "a rival needs 4.0 times the bytes"),
        (0.89, 10, "lociq", "no rival is as accurate at any cost"),
    ],
)
def test_who_wins_within_300_bytes(accuracy, month_bytes, winner, words):
    rivals = [
        Point("a poor one", "", 0.5, 50),
        Point("it", "", accuracy, month_bytes, month_bytes <= 300),
    ]
    found, headline, _ = contest(OURS, rivals, "within the budget")
    assert found == winner
    assert words in headline


@pytest.mark.parametrize(
    ("rival", "winner", "words"),
    [
        (Point("it", "", 0.47, 100, serves=False), "unknown", "no rival is of use at any cost"),
        (Point("it", "", 0.9, 900, fits=False), "unknown", "no rival is of use within the budget"),
        (Point("it", "", 0.9, 100), "rival", "A rival wins"),
    ],
)
def test_what_is_of_no_use_never_wins(rival, winner, words):
    ours = Point("ours", "", 0.44, 200, serves=False)
    found, headline, _ = contest(ours, [rival], "within the budget")
    assert (found, headline.startswith("Nothing serves")) == (winner, winner == "unknown")
    assert words in headline
    assert contest(OURS, [rival._replace(accuracy=0.9, serves=False)], "")[0] == "lociq"


def pushes(**accuracies):
    return [Point("push", name, accuracy, int(name[1:])) for name, accuracy in accuracies.items()]


def test_advice_never_rests_on_one_lucky_setting():
    assert cheaper_setting(OURS, pushes(b180=0.85, b120=0.91, b80=0.9)) is None
    assert cheaper_setting(OURS, pushes(b120=0.91, b80=0.7)) is None
    assert cheaper_setting(OURS, pushes(b180=0.9, b120=0.91, b80=0.9, b40=0.6)).flags == "b120"
    assert dearer_setting(OURS, pushes(b250=0.89, b300=0.97, b400=0.9)) is None
    assert dearer_setting(OURS, pushes(b250=0.89, b300=0.97, b400=0.95)).flags == "b400"


@pytest.mark.parametrize(
    ("month", "plan"), [(80e3, 100e3), (90e3, 200e3), (4e6, 5e6), (4.5e6, 1e7)]
)
def test_a_plan_is_a_round_size_with_room_to_spare(month, plan):
    assert plan_bytes(month) == plan
