"""The report as one file of HTML. It has no script, and fetches nothing."""

from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lociq.budget.limit import format_bytes
from lociq.common.durations import format_duration
from lociq.sim.outcome import Outcome
from lociq.sim.points import Point
from lociq.sim.report import charts, timeline
from lociq.sim.report.comparison import Comparison
from lociq.sim.report.player import PUSH
from lociq.sim.report.verdict import ReportVerdict, cheapest_match
from lociq.sim.rivals.catalogue import RIVALS
from lociq.sim.summary import format_hours


def render(
    comparison: Comparison, verdict: ReportVerdict, played: Outcome, files: Sequence[str]
) -> str:
    """`played` is the replay that was asked for. Beside it stands the best rival, or lociq."""
    link, shown = comparison.own, {"this": played}
    point, beside = link.as_asked, ""
    if rival := played.extras.get("rival"):
        point, beside = Point.of(rival["headline"], "", played, link.options), point.title
        shown["lociq"] = link.burst
    elif link.rivals:
        best = max(link.rivals, key=lambda point: point.merit)
        _, policy, *setting = best.flags.split()
        inputs, beside = comparison.player.inputs, best.title
        (shown["rival"],) = RIVALS[policy].play(
            inputs, float(setting[-1] if setting else 1), link.options
        )
    whose = "the site" if link.options.site else "a group" if comparison.model.fused else "a device"
    pages = Environment(
        loader=PackageLoader("lociq.sim.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # that takes longer than rendering one page
    )
    pages.filters |= {
        "bytes": format_bytes,
        "cell": _cell,
        "duration": lambda seconds: "–" if seconds is None else format_duration(seconds),
        "hours": lambda hours: "–" if hours is None else format_hours(hours),
        "overview_chart": charts.overview_chart,
        "share": lambda share: "–" if share is None else f"{share:.1%}",
    }
    return pages.get_template("page.html").render(
        comparison=comparison,
        verdict=verdict,
        files=files,
        played=played,
        played_point=point,
        beside=beside and [*shown.values()][-1],
        beside_title=beside,
        unit=f"{whose}'s month",
        pushes=sorted({*link.series.get(PUSH, ()), point}, key=lambda each: each.month_bytes),
        alternatives=[
            (max(points, key=lambda point: point.merit), cheapest_match(points, link.ours.accuracy))
            for title, points in link.series.items()
            if title != PUSH
        ],
        charts=link.series
        and charts.accuracy_against_month(comparison.links, f"{whose}'s whole month"),
        timelines=timeline.timelines(shown),
        state_colours=timeline.state_colours(played),
        overviews={
            name: extra
            for name, extra in played.extras.items()
            if isinstance(extra, dict) and "headline" in extra and name not in ("sleeping", "rival")
        },
    )


def _cell(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:,.5g}"
