import threading

from lociq.fleet.plugin import Plugin
from tests.support.crowd import Crowd
from tests.support.fleet import small_model
from tests.support.processes import eventually
from tests.support.web import running_site


class Trainer(Plugin):
    def __init__(self):
        self.may_finish, self.outcomes = threading.Event(), []

    def begin(self, central, now):
        for work in (lambda: self.may_finish.wait(120), lambda: 1 / 0):
            self.host.submit(work, self._take, now)

    def _take(self, outcome, now):
        self.outcomes.append((outcome, threading.current_thread()))


def test_frames_go_on_while_a_job_runs_and_its_outcome_returns_to_the_loop(mosquitto, tmp_path):
    trainer = Trainer()
    with (
        running_site(
            mosquitto.url, tmp_path / "db", plugins=[trainer], background_jobs=True
        ) as site,
        Crowd(mosquitto.port, small_model(), 5) as crowd,
    ):
        site.do(trainer.begin)
        crowd.connect()
        assert not crowd.settle(60) and not trainer.outcomes
        trainer.may_finish.set()
        eventually(lambda: len(trainer.outcomes) == 2)
        (first, thread), (second, _) = trainer.outcomes
        assert first is True and isinstance(second, ZeroDivisionError)
        assert thread is site.do(lambda *_: threading.current_thread())
