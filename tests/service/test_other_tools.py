"""docs/tools.md. Home Assistant and Node-RED are large, so their tests run only where installed."""

import json
import re
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest

from lociq.store.history import Store
from tests.support.centrals import history, join, retained, step
from tests.support.crowd import Connection
from tests.support.needs import REPOSITORY
from tests.support.processes import eventually, free_port

DOCS = REPOSITORY / "docs"


def installed(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on the PATH")


def test_the_dashboard_s_queries_run_on_postgresql(centrals, crowd, lociq, postgres):
    place = postgres.new_database()
    join(crowd, centrals.start(place))
    step(crowd)
    eventually(lambda: len(history(lociq, place)) == 80)
    now = datetime.now(UTC).timestamp()
    macros = {
        r"\$__timeFrom\(\)": f"'{datetime.fromtimestamp(now - 86400, UTC).isoformat()}'",
        r"\$__timeTo\(\)": f"'{datetime.fromtimestamp(now + 1, UTC).isoformat()}'",
        r"\$__unixEpochFilter\((\w+)\)": rf"\1 >= {now - 86400:.0f} AND \1 <= {now + 1:.0f}",
        r"\$\{state:sqlstring\}": ",".join(f"'{name}'" for name in crowd.names),
    }
    dashboard = json.loads((DOCS / "grafana.json").read_text())
    queries = [dashboard["templating"]["list"][1]["query"]]
    queries += [panel["targets"][0]["rawSql"] for panel in dashboard["panels"]]
    for macro, expansion in macros.items():
        queries = [re.sub(macro, expansion, query) for query in queries]
    with Store.open(place) as store, store.database.reading() as connection:
        states, devices, days, machines, runs = (
            connection.exec_driver_sql(query).all() for query in queries
        )
    assert {row.state for row in states} == {row.state for row in runs}
    assert (sum(row.devices for row in devices), len(runs)) == (40, 80)
    assert sum(row.starts for row in machines) == 40
    hours = pytest.approx(sum(row.minutes for row in runs) / 60, abs=1e-4)
    assert sum(row.hours for row in days) == hours and sum(row.hours for row in machines) == hours


@pytest.mark.slow
def test_home_assistant_takes_the_discovery_messages(centrals, crowd, lociq, mosquitto):
    python = Path(installed("hass")).with_name("python")
    state, column = crowd.names[0], "l'évêl {{ 7 }}"
    join(crowd, centrals.start("fleet.db", "--binary-sensor", state, "--value", f"{column}:0.5"))
    step(crowd)
    eventually(lambda: len(history(lociq, "fleet.db")) == 80)
    assert not lociq("hours", "d00000", "--set", f"{state}=1200", "--db", "fleet.db").status
    eventually(lambda: b"4320" in retained(mosquitto)["lq/state/d00000"])
    messages = {topic: text.decode() for topic, text in retained(mosquitto).items()}
    command = [python, "-I", Path(__file__).with_name("home_assistant_check.py")]
    shown = json.loads(subprocess.check_output(command, input=json.dumps(messages), text=True))
    for puppet in crowd.puppets:
        entities, present = shown[puppet.name], crowd.names[puppet.state]
        assert (entities["State"], entities[f"{present} starts"]) == (present, "1")
        assert entities[state] == ("ON" if present == state else "OFF")
        assert (
            float(entities[column])
            == json.loads(messages[f"lq/state/{puppet.name}"])["values"][column]
        )
    assert float(shown["d00000"][f"{state} hours"]) == pytest.approx(1200, abs=0.1)


@pytest.mark.slow
def test_the_flow_runs_in_node_red(centrals, crowd, mosquitto, tmp_path):
    flow = (DOCS / "node-red.json").read_text().replace('"1883"', f'"{mosquitto.port}"')
    (tmp_path / "flow.json").write_text(flow)
    command = [installed("node-red"), "-u", tmp_path, "-p", str(free_port()), "--no-telemetry"]
    join(crowd, centrals.start("fleet.db"))
    listener, notices = Connection(mosquitto.port, "listener", ["notices"]), []
    options = "-D", "uiHost=127.0.0.1", tmp_path / "flow.json"
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as node_red:
        try:
            assert any("Connected to broker" in line for line in node_red.stdout)
            eventually(lambda: step(crowd) or notices.extend(listener.read()) or notices)
        finally:
            node_red.kill()
            listener.socket.close()
    assert re.fullmatch(
        rb"d\d+ is now [a-z ]+\. It has been [a-z ]+ for 0.0 h in all.", notices[0][1]
    )
