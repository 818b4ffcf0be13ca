"""Names, tags, values and kinds, from the command line to what the broker retains."""

import json
from dataclasses import replace
from pathlib import Path

import jinja2
import pytest

from lociq.common.errors import LociqError
from lociq.fleet.plans import Registration
from lociq.model.train import train
from lociq.service.registry_csv import read_registry
from lociq.sim.pumps import FEATURES, TYPICAL
from lociq.store.history import Store
from tests.support.centrals import history, join, retained, step
from tests.support.fleet import States, sensor_trace, small_model
from tests.support.processes import eventually

WANTED = {
    "p1": Registration("Pompe à eau", frozenset(["north", "hall 2"]), "a, b; c"),
    "007": Registration("Süd"),
}
CLEAN = 'id,name,tags,note\np1,Pompe à eau,north; hall 2,"a, b; c"\n007,Süd,,\n'
SEMICOLONS = 'sep=;\nID;Name;Tags;Notes\np1;Pompe à eau;north, hall 2;"a, b; c"\n007;Süd\n;;;\n'
TABS = "id\tname\ttags\tnote\np1\tPompe à eau\tnorth|hall 2\ta, b; c\n007\tSüd\n"
TYPED = """Our devices

 Device ID , name, Tag 1, Tag 2, site, comment
# new
 p1 , Pompe à eau, north, hall 2, x, "a, b; c"

007, Süd
007, Süd
"""
SAVED = {
    "clean": CLEAN.encode(),
    "excel": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "ansi": CLEAN.encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "semicolons": SEMICOLONS.encode(),
    "unicode text": TABS.encode("utf-16"),
    "pasted": CLEAN.replace("hall 2", "hall\xa02").replace("ü", "u\u0308").encode(),
    "typed": TYPED.encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_registry_is_read_however_it_was_saved(form):
    assert read_registry(SAVED[form], {}) == WANTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("p1,Pump\np2,Pump", "no header"),
        ("id,name\np1,Pump, the old one", "line 2: it has more cells"),
        ("id,name\np1,a\n\np1,b", "line 4: p1 is there twice"),
        ("id,name\n1.2E+11,a", "cannot be a device's id"),
        ("id,device,name\np1,p2,a", "two columns could be the id"),
        ('id,name\np1,"open', "line 2"),
        ("id,name\np1,a\x1b[2J", "control characters"),
        ("PK\3\4...", "workbook"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(text, cause):
    with pytest.raises(LociqError, match=cause):
        read_registry(text.encode(), {})


def test_an_export_is_imported_as_it_was_and_missing_columns_are_kept(lociq, place):
    with Store.open(place):
        pass

    def devices(*words):
        outcome = lociq("devices", *words, "--db", place)
        return outcome.out or outcome.err

    devices("p1", "p2", "--name", "=1+1", "--tag", "north,-x", "--note", "two\nlines")
    devices("p2", "--untag", "north", "--kind", "pump")
    before = devices()
    lociq("export", "devices", "--db", place, "-o", "all.csv")
    assert "'=1+1" in Path("all.csv").read_text()
    Path("names.csv").write_text("id,name\np1,Inlet\n")
    shown = devices("--import", "names.csv").split()[6:]
    assert " ".join(shown) == "p1 Inlet absent -x, north two lines"
    assert devices("--import", "all.csv") == before
    assert "no device 'p3'" in devices("p3", "--retire")
    devices("hall.2.a", "--name", "Washer")
    assert "hall.2 will be retired" in devices("hall.2", "--retire")


def test_values_and_names_reach_home_assistant_and_retiring_clears_them(
    centrals, crowd, lociq, mosquitto
):
    column = "l'évêl {{ 7 }}"
    flags = "--home-assistant", "--value", f"{column}:0.5"
    central = centrals.start("fleet.db", *flags)
    join(crowd, central)
    step(crowd)
    lociq("devices", "d00000", "--name", "Inlet", "--db", "fleet.db")

    def own():
        return {t: json.loads(text) for t, text in retained(mosquitto).items() if "d00000" in t}

    eventually(lambda: str(own()).count("Inlet") == 2 + 2 * len(small_model().classes))
    shown = own()["lq/state/d00000"]
    (sensor,) = (config for config in own().values() if config.get("name") == column)
    rendered = jinja2.Template(sensor["value_template"]).render(value_json=shown)
    assert float(rendered) == shown["values"][column] and shown["since"] <= shown["time"]
    rows = eventually(lambda: history(lociq, "fleet.db", "values", "--source=d00000"))
    assert (rows[-1]["column"], float(rows[-1]["value"])) == (column, float(rendered))

    retired, at_rest = crowd.puppets[:2]
    crowd.disconnect([retired, at_rest])
    lociq("devices", retired.name, "--retire", "--db", "fleet.db")
    eventually(lambda: not own())
    central.terminate()
    assert central.wait(30) == 0
    lociq("devices", at_rest.name, "--retire", "--db", "fleet.db")
    central = centrals.start("fleet.db", *flags)
    eventually(lambda: not [topic for topic in retained(mosquitto) if at_rest.name in topic])
    eventually(lambda: central.get("/api/v1/fleet").json()["devices"] == 38)
    assert len(history(lociq, "fleet.db", "changes", "--source", retired.name)) == 2
    assert history(lociq, "fleet.db", "ledger", "--source", retired.name)


def test_each_kind_has_its_own_rollout_which_can_name_its_first_devices(
    centrals, lociq, mosquitto, spawn
):
    renamed = tuple(f"fan {name}" for name in FEATURES)
    fan = train(replace(sensor_trace(2, 300, seed=5, dwell_rows=25), features=renamed))
    old, new = small_model(), small_model(seed=1)
    for name, model in (("pump", old), ("fan", fan), ("pump-2", new)):
        model.save(Path(f"{name}.model"))
    central = centrals.start("fleet.db", models=())
    for name, columns in (("p1", FEATURES), ("p2", FEATURES), ("f1", renamed)):
        words = "--broker", mosquitto.url, "--id", name, "--input", "-", "--backend", "numpy"
        agent = spawn("agent", *words)
        agent.stdin.write(
            60 * (json.dumps(dict(zip(columns, TYPICAL["idle"], strict=True))) + "\n")
        )
        agent.stdin.flush()

    def rollout(*words):
        outcome = lociq("rollout", *words, "--db", "fleet.db")
        return outcome.out + outcome.err

    with States(mosquitto.url) as states:

        def reaches(**models):
            for name, model in models.items():
                states.wait_for(name, model=model.id)

        states.wait_for("f1", model=None)
        assert "no model yet" in rollout()
        rollout("pump.model")
        assert "--kind NAME for a new kind" in rollout("fan.model")
        rollout("fan.model", "--kind", "fan")
        reaches(p1=old, p2=old, f1=fan)
        eventually(lambda: lociq("devices", "--db", "fleet.db").out.count("pump") == 2)
        assert "has no 'f1'" in rollout("pump-2.model", "--first", "f1")
        rollout("pump-2.model", "--first", "p2")
        reaches(p2=new, p1=old)
        assert "--kind" in rollout("--back")
        lociq("devices", "p1", "--tag", "north", "--db", "fleet.db")
        assert "p2, those tagged north" in rollout("--kind", "pump", "--tag", "north")
        reaches(p1=new)

        central.terminate()
        assert central.wait(30) == 0
        states.clear()
        centrals.start("fleet.db", models=("pump-2.model", "fan.model"))
        reaches(p1=new, p2=new, f1=fan)
        assert rollout().count("kind: ") == 2
