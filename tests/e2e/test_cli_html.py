"""The page that --html writes. The tests that run its scripts need Chromium on PATH."""

import html
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import PATIENCE, classifier, make_model, normal
from released import RELEASED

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
        "verdict": ["FAILED", HOSTILE],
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


@needs_chromium
@pytest.mark.parametrize("unit", [1, 640])
def test_a_detector_has_its_metrics_and_its_boxes_on_one_scale(quantctl, recorder, unit):
    def drawing(*corners):
        edges = dict(zip(("left", "top", "right", "bottom"), unit * np.array(corners), strict=True))
        return {"boxes": [edges | {"label": 3, "score": 0.9}, {"left": float("nan")}]}

    onnx.save(classifier(), "model.onnx")
    report = recorder.result.report
    report.verdict.passed, report.task, report.task_reason = False, "detection", HOSTILE
    report.outputs.add(name="y", sqnr_db=30, top1_agreement=0.5)
    report.outputs.add(name="cache", sqnr_db=3, is_state=True)
    report.tolerance.tensors = 16
    report.metrics.add(name="box_map", output=HOSTILE, value=0.5, low=0.4, high=0.6, requirements=["box_map>=0.8"])
    report.metrics.add(name="sqnr_db", output="cache", value=3)
    report.layers.add(name="noisy", precision="PRECISION_INTEGER", own_sqnr_db=10, error_share=0.25)
    report.layers.add(name="harmful", precision="PRECISION_INTEGER", own_sqnr_db=40, error_share=0.75)
    report.worst_samples.add(name=HOSTILE, original=drawing(0.5, 0, 1, 1), quantized=drawing(0, 0, 0.25, 0.5))
    report.worst_samples.add(original={}, quantized=drawing(0, 0, 1e9, 1e9))
    quantctl.run(None, "--html", "report.html", expect=3)
    seen = in_browser("""{
        metrics: $('#metrics td').slice(1, -1).map((cell) => cell.textContent),
        missed: $('#metrics .bad').length,
        figures: $('#figures strong').slice(0, 2).map((figure) => figure.textContent),
        meaningless: /Top-1|atol/.test($('main')[0].textContent),
        blamed: $('.ranking .name, .ranking b').map((node) => node.textContent),
        hasShares: $('#layers th').some((header) => header.textContent == 'Error share'),
        sample: $('#worst .name')[0].textContent,
        boxes: $('#worst rect').slice(0, 2).map((box) => ['x', 'width', 'height'].map((key) => +box.getAttribute(key))),
        frames: new Set($('#worst svg').map((frame) => frame.getAttribute('viewBox'))).size,
        images: $('img').length,
    }""")
    assert seen == {
        "metrics": ["box_map", HOSTILE, "0.5", "0.4 to 0.6", ">=0.8"],
        "missed": 1,
        "figures": ["0.5", "30.0 dB"],
        "meaningless": False,
        "blamed": ["harmful", "75%", "noisy", "25%"],
        "hasShares": True,
        "sample": HOSTILE,
        "boxes": [[50, 50, 100], [0, 25, 50]],
        "frames": 1,
        "images": 0,
    }


@needs_chromium
def test_a_segmenters_masks_are_drawn_pixel_for_pixel(quantctl):
    signature = "(float[N,3,16,24] x) => (float[N,3,16,24] y)"
    shift = np.float32([0, 0.5, 0]).reshape(3, 1, 1)
    onnx.save(make_model(signature, "y = Identity(x)"), "original.onnx")
    onnx.save(make_model(signature, "y = Add(x, shift)", shift=shift), "shifted.onnx")
    scores = normal(1, 3, 4, 3).repeat(4, axis=2).repeat(8, axis=3)
    np.save("x.npy", scores)
    flags = ["--task", "segmentation", "--require", "mask_iou>=1", "--eval", "x.npy", "--html", "report.html"]
    quantctl.command("compare", "original.onnx", "shifted.onnx", *flags, expect=3)
    drawn = in_browser("""$('#worst svg').map((mask) => Array.from({length: 16 * 24}, (_, pixel) => {
        const point = new DOMPoint(pixel % 24 + 0.5, Math.floor(pixel / 24) + 0.5);
        return +([...mask.children].find((path) => path.isPointInFill(point))?.textContent.slice(-1) ?? 0);
    }))""")
    assert drawn == [each.argmax(1).ravel().tolist() for each in (scores, scores + shift)]


@needs_chromium
def test_the_releases_report_opens_and_a_pass_on_random_inputs_is_unverified(quantctl, recorder):
    onnx.save(classifier(), "model.onnx")
    quantctl.run(None, "--html", "report.html")
    old = json.loads((RELEASED / "report.json").read_text())
    old["samples"]["evaluation_source"] = "EVALUATION_SOURCE_RANDOM"
    page = Path("report.html")
    page.write_text(re.sub('(?<=id="report">)[^<]*', lambda _: json.dumps(old), page.read_text()))
    heading, sections = in_browser("[$('#verdict h2')[0].textContent, $('section').map((section) => section.id)]")
    assert heading == "Unverified"
    assert {"figures", "errors", "layers", "outputs"} <= set(sections)


@needs_chromium
def test_continuations_are_text_and_are_marked_from_where_they_part(quantctl, recorder):
    onnx.save(classifier(), "model.onnx")
    continuations = recorder.result.report.continuations
    continuations.add(prompt={"text": HOSTILE}, original={"text": "a\nbig cat"}, quantized={"text": "a\nbig dog"})
    continuations.add(prompt={"tokens": [1, 2]}, original={"tokens": [3, 4]}, quantized={"tokens": [3, 4]})
    quantctl.run("random", "--html", "report.html")
    selectors = [f"#continuations {part}" for part in ("figcaption", "mark", "p.passage")]
    prompts, marked, passages = in_browser(f"{selectors}.map((all) => $(all).map((node) => node.innerText))")
    assert (prompts, marked) == ([HOSTILE, "1 2"], ["cat", "dog"])
    assert passages == ["a\nbig cat", "a\nbig dog", "3 4", "3 4"]


@needs_chromium
def test_long_names_that_begin_alike_can_be_told_apart(quantctl, recorder):
    onnx.save(classifier(), "model.onnx")
    names = [f"/model/distilbert/transformer/encoder/blocks/layer.{n}/attention/self/query/MatMul" for n in (10, 11)]
    for name in names:
        recorder.result.report.layers.add(name=name, precision="PRECISION_INTEGER")
    quantctl.run("random", "--html", "report.html")
    is_cut = "n.scrollWidth > n.clientWidth || n.scrollHeight > n.clientHeight"
    cells = f"$('#layers td .name').map((n) => [n.innerText, {is_cut}])"
    assert in_browser(cells) == [[name, False] for name in names]
