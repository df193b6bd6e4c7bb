"""The HTML report."""

from collections.abc import Sequence

from covey.dashboard.pages import page
from covey.loadtest.charts import series
from covey.loadtest.observed import Observed
from covey.loadtest.results import Results
from covey.loadtest.text import load_of


def report_page(results: Results, levels: Sequence[Observed]) -> str:
    data = {"results": results, "series": series(levels, results.cores), "load": load_of(results)}
    return page("report", "Load test", data)
