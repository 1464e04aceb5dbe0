"""The page that --html writes. The tests that run its scripts need Chromium on PATH."""

import html
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import onnx
import pytest
from harness import PATIENCE, classifier

HOSTILE = "</script></noscript><!--<img src=x onerror=\"document.title='run'\">'&amp;{{report}}{{summary}}\\"
needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


@pytest.fixture
def report(quantctl, recorder):
    """A failed report on 5,000 layers, of which number 1,235 is the worst, with hostile text in every field."""
    onnx.save(classifier(), "model.onnx")
    report = recorder.result.report
    report.verdict.passed = False
    report.model_name = report.verdict.summary = report.exact_evaluation = report.environment.cpu_name = HOSTILE
    for texts in (report.verdict.advice, report.warnings, report.options.exclude.values):
        texts.append(HOSTILE)
    report.options.min_sqnr = 10
    report.outputs.add(name=HOSTILE, sqnr_db=-200, cosine=float("nan"), max_abs_error=float("inf"))
    for index in range(5000):
        name = HOSTILE if index == 1234 else f"layer{index}"
        layer = report.layers.add(name=name, op_type=name, precision="PRECISION_FLOAT", reason=HOSTILE, kernel=HOSTILE)
        if index % 100:
            layer.precision, layer.sqnr_db = "PRECISION_INTEGER", 40 - index / 200
            layer.own_sqnr_db = -3 if index == 1234 else 9 + index % 97
            layer.rounded_tensors.append(name)
            report.ranges.add(tensor=name, low=-1, high=1, seen_min=-1, seen_max=2, histogram=[1, 900, 30, 0, 2])
    return report


def in_browser(expression):
    """The value of a JavaScript expression in report.html, in which $(selector) gives an array of elements."""
    probe = f"""<script type="module">const $ = (selector) => [...document.querySelectorAll(selector)];
                document.body.dataset.result = JSON.stringify({expression});</script>"""
    page = Path("probed.html").resolve()
    page.write_text(Path("report.html").read_text() + probe)
    flags = ["--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    command = ["chromium", *flags, f"--user-data-dir={page.parent / 'profile'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=PATIENCE).stdout
    return json.loads(html.unescape(re.search('data-result="([^"]*)"', dom)[1]))


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), {}
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text.setdefault(len(self.tags) - 1, data)


def test_the_page_holds_the_report_as_text_and_names_no_other_file(quantctl, report):
    result = quantctl.run(None, "--html", "report.html", "--report", "report.json", expect=3)
    page = Elements(Path("report.html").read_text())
    body = page.tags.index("body")
    assert page.tags[body:] == ["body", "noscript", "pre", "script", "script"]
    assert not page.attributes & {"src", "href"}
    assert page.text[body + 2] == result.stdout
    assert json.loads(page.text[body + 3]) == json.loads(Path("report.json").read_text())


@needs_chromium
def test_a_large_hostile_report_sorts_and_stays_text(quantctl, report):
    quantctl.run(None, "--html", "report.html", expect=3)
    sort = "($('#layers th').find((th) => th.textContent == 'Own SQNR').click(), $('#layers tbody td')[0].textContent)"
    seen = in_browser(f"""{{
        first: $('section')[0].id,
        verdict: $('#verdict h2, #verdict p').map((node) => node.textContent),
        worst: {sort},
        best: {sort},
        opened: ($('.ranking button')[0].click(), $('.details dd, .details figure .name').map((n) => n.textContent)),
        images: $('img').length,
        isSmall: $('*').length < 1000,
    }}""")
    assert seen == {
        "first": "verdict",
        "verdict": ["Failed", HOSTILE],
        "worst": "1235",
        "best": "97",
        "opened": [HOSTILE] * 4,
        "images": 0,
        "isSmall": True,
    }


@needs_chromium
def test_a_comparison_has_only_the_sections_that_it_has_figures_for(quantctl, recorder):
    onnx.save(classifier(), "model.onnx")
    recorder.result.report.outputs.add(name="y", sqnr_db=30)
    quantctl.command("compare", "model.onnx", "model.onnx", "--eval", "random", "--html", "report.html")
    assert in_browser("$('section').map((section) => section.id)") == ["verdict", "figures", "outputs"]
