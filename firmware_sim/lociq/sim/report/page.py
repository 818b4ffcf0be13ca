"""The report as one file of HTML. It has no script, and fetches nothing."""

from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lociq.budget.limit import format_bytes
from lociq.sim.outcome import Outcome
from lociq.sim.report import charts, timeline
from lociq.sim.report.survey import Survey
from lociq.sim.report.verdict import Verdict, cheapest_match, format_cost
from lociq.sim.rivals.choice import merit_within
from lociq.sim.summary import format_duration


def render(
    survey: Survey, verdict: Verdict, files: Sequence[str], rival: Outcome | None = None
) -> str:
    """`rival` is drawn beside this replay. Without one, the best within the allowance is."""
    outcome, shown = survey.outcome, {"lociq": survey.outcome}
    rivals = [series.outcome for series in survey.series if series.is_rival]
    if rival := rival or max(rivals, key=merit_within(survey.allowance), default=None):
        shown["rival"] = rival
    pages = Environment(
        loader=PackageLoader("lociq.sim.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "bytes": format_bytes,
        "cell": _cell,
        "cost": lambda cost: format_cost(cost, survey.per),
        "duration": lambda seconds: "–" if seconds is None else format_duration(seconds),
        "match": lambda points: cheapest_match(points, survey.ours.accuracy),
        "overview_chart": charts.overview_chart,
        "share": lambda share: "–" if share is None else f"{share:.1%}",
    }
    return pages.get_template("page.html").render(
        survey=survey,
        verdict=verdict,
        files=files,
        facts=outcome.summary(),
        chart=survey.series and charts.accuracy_against_bytes(survey),
        rival=rival,
        timelines=timeline.timelines(shown),
        state_colours=timeline.state_colours(outcome),
        overviews={
            name: extra
            for name, extra in outcome.extras.items()
            if isinstance(extra, dict) and "headline" in extra and name != "sleeping"
        },
    )


def _cell(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:,.5g}"
