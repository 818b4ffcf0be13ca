from pathlib import Path

from lociq.sim.pumps import FEATURES
from lociq.traces.read import read_traces
from tests.plugins.pumps import Pumps
from tests.support.recorder import table_of


def test_the_sample_is_exported_as_a_trace_with_its_labels(recorder, lociq, place):
    assert "no sample" in lociq("export", "sample", "--db", place).err
    pumps = Pumps(2, models={})
    pumps.run(200, "idle")
    pumps.label("p0", "at rest", 190)
    recorder.save(pumps.now, plugins=pumps.central.save_plugins(pumps.now))
    assert not lociq("export", "sample", "--db", place, "-o", "sample.csv").status
    trace = read_traces([Path("sample.csv")])
    assert (trace.features, trace.classes) == (FEATURES, ("at rest",))
    assert len(trace.values) == pumps.view().sample.readings
    rows = table_of(lociq("export", "sample", "--db", place, "--source", "p1"))
    assert {(row["source"], row["label"]) for row in rows} == {("p1", "")}
