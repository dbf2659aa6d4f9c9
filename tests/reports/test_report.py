import numpy as np
import pytest

import scaleclust as sc
from scaleclust.jobs.report import report_html

MARKUP = '</td></text><img src=x onerror="document.title=1"><script>document.title=1</script>'


def test_in_a_browser_names_stay_text_and_nothing_is_fetched(blobs, browser_page, tmp_path):
    ids = [f"{MARKUP}{row}" for row in range(400)]
    classes = np.array([MARKUP, "b & c", "<d>"])[blobs[1][:400]]
    model = sc.LocalStructure().fit(blobs[0][:400], classes, ids=ids)
    model.save(tmp_path / "<b>result")
    (tmp_path / "report.html").write_text(report_html(str(tmp_path / "<b>result")))

    requests = []
    browser_page.on("request", lambda request: requests.append(request.url))
    browser_page.goto((tmp_path / "report.html").as_uri())
    assert browser_page.title() == "<b>result: 3 clusters in 400 rows"
    assert browser_page.locator("img, script, b").count() == 0
    assert MARKUP in browser_page.locator("section").first.inner_text()
    assert browser_page.locator("figure path").count() == 3
    assert browser_page.locator("figure path").first.bounding_box()["width"] > 10
    assert len(requests) == 1

    browser_page.set_content(model._repr_html_())
    assert browser_page.locator("img, script").count() == 0


@pytest.mark.parametrize("engine", [sc.BayesianSpanningForest, sc.RobustSingleLinkage])
@pytest.mark.parametrize(
    "X", [np.ones((9, 3)), np.eye(2), np.arange(30.0)[:, None]], ids=["one row", "two", "a line"]
)
def test_degenerate_results_have_reports(engine, X, tmp_path):
    engine().fit(X).save(tmp_path / "result")
    html = report_html(str(tmp_path / "result"))
    assert f"in {len(X)} rows" in html
    assert "nan" not in html
