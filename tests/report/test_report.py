import io
import json
import shutil
import subprocess

import pytest
from helpers import refused, simulated

import riskfit as rf
from riskfit.report.plots import PLOTS

DATA = simulated(100)
HOSTILE = DATA.assign(g=DATA.g.map({"a": "<script>alert(1)</script>", "b": r"$\frac$", "c": "=1+1"})).rename(
    columns={"x": "Größe (m²) $x$"}
)


@pytest.fixture(scope="module")
def fit():
    return rf.fit("event ~ `Größe (m²) $x$` + g", HOSTILE, loss="logistic", penalty=rf.ridge())


@pytest.fixture(scope="module")
def page(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    fit.report(path)
    return path


def test_the_page_has_every_part_and_keeps_text_as_text(fit, page):
    html = page.read_text(encoding="utf-8")
    assert html.count("<img") == len(PLOTS) and html.count("<section>") == 4
    assert "<script" not in html + fit._repr_html_() and "&lt;script&gt;" in html and "Größe (m²)" in html
    assert "http" not in html.replace("http-equiv", "").split("base64")[0]


def test_dollars_are_not_read_as_mathematics(fit):
    labels = [label.get_text() for label in fit.plot("coefficients").axes[0].get_yticklabels()]
    assert r"g[\$\frac\$]" in labels


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_fetches_nothing_and_logs_no_error(page, tmp_path):
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    flags += [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--no-proxy-server",
        "--enable-logging=stderr",
        f"--user-data-dir={tmp_path}",
    ]
    command = ["chromium", *flags, f"--log-net-log={tmp_path / 'net.json'}", "--dump-dom", page.as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90, check=True)
    assert "How sure are we?" in done.stdout and "CONSOLE" not in done.stderr
    requests = [
        event["params"]
        for event in json.loads((tmp_path / "net.json").read_text())["events"]
        if "initiator" in event.get("params", {})
    ]
    assert not [
        request
        for request in requests
        if request["initiator"] != "not an origin" and "google" not in request["initiator"]
    ]


@pytest.mark.parametrize(
    "make",
    [
        lambda: rf.fit("label ~ x + g", DATA, loss="multinomial", cluster="firm"),
        lambda: rf.fit(DATA[["x", "z"]].to_numpy(), DATA["count"], loss="poisson", offset=DATA.o),
        lambda: rf.fit(rf.nonlinear("amount ~ a * exp(b * x)", a=1, b=0), DATA),
        lambda: rf.select("y ~ poly(x, {d})", DATA, {"d": range(3)}),
    ],
)
def test_other_fits_have_reports_with_and_without_their_rows(make, tmp_path):
    fit = make()
    fit.save(tmp_path / "model.json")
    for own, least in ((fit, 6), (rf.load(tmp_path / "model.json"), 4)):
        own.report(tmp_path / "report.html")
        assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<img") >= least


def test_comparisons_plot_and_unknown_plots_are_refused(fit):
    comparison, image = rf.compare(["y ~ x", "y ~ z"], DATA), io.BytesIO()
    comparison.plot().savefig(image)
    assert image.getvalue().startswith(b"\x89PNG") and "verdict" in comparison._repr_html_()
    with refused("Did you mean 'effects'"):
        fit.plot("effect")


def test_a_level_is_printed_as_it_was_given():
    assert "99.9% interval" in rf.fit("y ~ z", DATA).summary(level=0.999)
