"""The report as one file of HTML. It has no script, and fetches nothing."""

from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lociq.budget.limit import format_bytes
from lociq.sim.outcome import Outcome
from lociq.sim.playlist import Playlist
from lociq.sim.report import charts, timeline
from lociq.sim.report.comparison import Comparison
from lociq.sim.report.verdict import ReportVerdict, cheapest_match
from lociq.sim.summary import format_duration


def render(
    comparison: Comparison,
    verdict: ReportVerdict,
    played: Outcome,
    playlist: Playlist,
    files: Sequence[str],
) -> str:
    """`played` is the replay that was asked for. Beside it stands the best rival, or lociq."""
    link, shown = comparison.own, {"this": played}
    if rival := played.extras.get("rival"):
        point, beside = link.point(rival["headline"], "", played), link.ours.title
        shown["lociq"] = link.outcome
    else:
        point, beside = link.ours, ""
        if rivals := [series for series in link.series.values() if series.is_rival]:
            best = max(rivals, key=lambda series: series.best.merit)
            beside, shown["rival"] = best.best.title, best.outcome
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
        "duration": lambda seconds: "–" if seconds is None else format_duration(seconds),
        "match": cheapest_match,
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
        charts=link.series and charts.accuracy_against_month(comparison.links),
        timelines=timeline.timelines(shown, playlist.origins_s),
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
