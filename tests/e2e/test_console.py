"""`quantctl console` on a real server, in Chromium. QUANTD_SCREENSHOTS names a folder to keep pictures of it in."""

import contextlib
import http.client
import http.server
import json
import os
import shutil
import signal
import threading
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import onnx
import pytest
from harness import PATIENCE, classifier, normal
from playwright.sync_api import expect, sync_playwright
from service import CANCELLED, damage, free_port

HOSTILE = "<img src=x onerror=\"document.title='run'\"></script>{{server}}.onnx"
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser):
    faults = []
    with browser.new_context(viewport={"width": 1200, "height": 800}) as context:
        context.on("weberror", lambda fault: faults.append(fault.error))
        yield context.new_page()
    assert faults == []


@contextlib.contextmanager
def console(quantctl, *flags):
    """Gives the page's address."""
    with quantctl.launch("console", *flags) as process:
        try:
            yield process.stdout.readline().strip()
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == -signal.SIGINT
        finally:
            process.kill()


@pytest.fixture
def node(site, quantctl):
    node = site.start()
    quantctl.server = node.address
    return node


def row(page, job_id):
    return page.locator(f"[data-job='{job_id}']")


def photograph(page, name):
    if folder := os.environ.get("QUANTD_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def fetch(address, path="", method="GET", **headers):
    url = urlsplit(address)
    with contextlib.closing(http.client.HTTPConnection(url.netloc, timeout=PATIENCE)) as connection:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path if path.startswith("/") else url.path + path, headers=named)
        response = connection.getresponse()
        return response.status, response.read()


def test_real_jobs_are_listed_compared_opened_and_downloaded(quantctl, own_server, page):
    onnx.save(classifier(), "model.onnx")
    np.save("x.npy", normal(64, 3, 8, 8))
    runs = {
        "eight": ([], 0),
        "four": (["--nbit-weight", "4", "--min-sqnr", "off"], 0),
        "missed": (["--nbit-weight", "3", "--min-sqnr", "60"], 3),
    }
    for name, (flags, code) in runs.items():
        quantctl.run("x.npy", "--report", f"{name}.json", "--repeat", "3", *flags, output=f"{name}.onnx", expect=code)
    reports = [json.loads(Path(f"{name}.json").read_text()) for name in reversed(runs)]

    with console(quantctl) as address:
        page.goto(address)
        rows = page.locator("#jobs tbody tr")
        expect(rows.locator("td:nth-child(4)")).to_have_text(["missed a requirement", "passed", "passed"])
        sizes, latency = reports[2]["sizes"], reports[2]["latency"]
        expect(rows.last).to_contain_text(f"{sizes['quantized_bytes'] / 1000:.1f} kB")
        expect(rows.last).to_contain_text(f"{latency['float_ms'] / latency['quantized_ms']:.2f}\N{MULTIPLICATION SIGN}")

        for each in rows.all():
            each.get_by_role("checkbox").check()
        page.get_by_label("Measure the error by").select_option("sqnr_db")
        expect(page.locator("#comparison tr", has_text="nbit_weight").locator("td").first).to_have_text("3")
        sqnr = [report["outputs"][0]["sqnr_db"] for report in reports]
        figures = (
            [each["sizes"]["quantized_bytes"] for each in reports],
            [e["latency"]["quantized_ms"] for e in reports],
        )
        for plot, values in zip(page.locator(".plots svg").all(), figures, strict=True):
            centres = plot.locator("circle").evaluate_all(
                "all => all.map((c) => [c.cx, c.cy].map((v) => v.baseVal.value))"
            )
            x, y = np.transpose(centres)
            assert np.corrcoef(x, values)[0, 1] == pytest.approx(1, abs=1e-3)
            assert np.corrcoef(y, sqnr)[0, 1] == pytest.approx(-1, abs=1e-3)
            assert plot.locator(".missed").count() == 1

        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
            photograph(page, f"comparison-{scheme}")
        assert len(backgrounds) == 2
        page.get_by_label("Remove B").click()
        expect(rows.nth(1).get_by_role("checkbox")).not_to_be_checked()

        with page.expect_popup() as opened:
            rows.last.get_by_role("link").click()
        expect(opened.value.locator("#verdict h2")).to_have_text("Passed")
        opened.value.close()

        rows.last.get_by_text("Files").click()
        with page.expect_download() as download:
            page.get_by_role("link", name="model.quantized.onnx").click()
        photograph(page, "files")
        assert download.value.suggested_filename == "model.quantized.onnx"
        assert download.value.path().read_bytes() == Path("eight.onnx").read_bytes()
        page.keyboard.press("Escape")
        rows.first.get_by_text("Files").click()
        expect(page.get_by_role("dialog")).to_contain_text("no model")
        assert not any(name.endswith(".onnx") for name in page.locator("dialog a").all_inner_texts())


def test_jobs_are_followed_cancelled_and_deleted_from_the_keyboard(quantctl, site, node, page):
    failed = node.api.wait(node.api.submit("invalid", "broken.onnx")).id
    running, queued = node.api.submit(site.held, HOSTILE), node.api.submit("next", "waits.onnx")
    with console(quantctl) as address:
        page.goto(address)
        expect(row(page, running)).to_contain_text("runningcalibrate")
        expect(row(page, queued)).to_contain_text("queued")
        expect(row(page, failed)).to_contain_text("failednode '")
        expect(row(page, running).locator(".name")).to_have_text(HOSTILE)
        photograph(page, "running")

        for key in ("Tab", "Tab", "Tab"):  # The search, the state, and the newest job's one button.
            page.keyboard.press(key)
        expect(row(page, queued).get_by_text("Cancel")).to_be_focused()
        site.release.touch()
        expect(row(page, running)).to_contain_text("completed")
        expect(row(page, queued).get_by_text("Report")).to_be_focused()

        hanging = node.api.submit("hang", HOSTILE)
        row(page, hanging).get_by_text("Cancel").focus()
        expect(row(page, node.api.submit("later"))).to_be_visible()  # The focus must outlast a new row.
        for key in ("Enter", "Escape", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("dialog")).to_contain_text(HOSTILE)
        assert node.api.job(hanging).state != CANCELLED
        for key in ("Shift+Tab", "Enter"):
            page.keyboard.press(key)
        expect(row(page, hanging).get_by_text("Delete")).to_be_focused()
        assert node.api.job(hanging).state == CANCELLED
        for key in ("Enter", "Shift+Tab", "Enter"):
            page.keyboard.press(key)
        expect(row(page, hanging)).to_have_count(0)
        assert hanging not in [job.id for job in node.api.ListJobs().jobs]
        row(page, failed).get_by_role("button", name="Error").press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("is wrong")
        assert (page.locator("img").count(), page.title()) == (0, "quantd jobs")


def test_jobs_are_paged_and_filtered(quantctl, node, page):
    node.api.wait(node.api.submit("throw", "Needle.onnx"))
    for number in range(55):
        node.api.quantize(f"job {number}", f"model-{number}.onnx")
    with console(quantctl) as address:
        page.goto(address)
        names = page.locator("#jobs tbody .name")
        for button, first, last in ((None, 54, 30), ("Older", 29, 5), ("Older", 4, 0), ("Newer", 29, 5)):
            if button:
                page.get_by_role("button", name=button).click()
            expected = [f"model-{number}.onnx" for number in range(first, last - 1, -1)]
            expect(names).to_have_text(expected + ["Needle.onnx"] * (last == 0))
        page.get_by_role("searchbox").fill("needle")
        expect(names).to_have_text(["Needle.onnx"])
        page.get_by_label("State").select_option("completed")
        expect(page.get_by_text("No job matches.")).to_be_visible()
        page.get_by_role("searchbox").clear()
        page.get_by_label("State").select_option("failed")
        expect(names).to_have_text(["Needle.onnx"])


def test_it_says_when_the_server_or_the_console_is_away(quantctl, node, page):
    job = node.api.quantize("one", "model.onnx").job_id
    alert = page.get_by_role("alert")
    with console(quantctl) as address:
        page.goto(address)
        expect(row(page, job)).to_be_visible()
        expect(alert).to_have_count(0)
        node.kill()
        expect(alert).to_contain_text(f"The server is awaythe server at {node.address} is unavailable")
        expect(row(page, job)).to_be_visible()
        photograph(page, "away")
        node.start()
        expect(alert).to_have_count(0)
    expect(alert).to_contain_text("The console has stopped")


def test_it_shows_only_the_jobs_of_the_users_token(quantctl, site):
    node, ada, bob = site.start_with_tenants()
    own, foreign = ada.quantize("ada's").job_id, bob.quantize("bob's").job_id
    quantctl.server = node.address
    Path("token").write_text(site.tokens.read_text().split()[1])
    with console(quantctl, "--token-file", "token") as address:
        assert [job["id"] for job in json.loads(fetch(address, "jobs")[1])["jobs"]] == [own]
        assert fetch(address, f"jobs/{foreign}/report")[0] == 404
        assert Path("token").read_bytes() not in fetch(address)[1]
    with console(quantctl) as address:
        status, text = fetch(address, "jobs")
        assert status == 502 and b"token" in text


def test_it_refuses_other_secrets_hosts_and_origins(quantctl, node):
    job = node.api.quantize("one").job_id
    port = free_port()
    with console(quantctl, "--port", str(port)) as address, console(quantctl) as another:
        assert address.startswith(f"http://127.0.0.1:{port}/")
        assert fetch(address, "jobs", Origin=f"http://127.0.0.1:{port}")[0] == 200
        assert fetch(address, "jobs", Host="localhost:8000")[0] == 200  # As through a tunnel.
        assert fetch(address, Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")[0] == 200
        refused = [
            fetch(address, "/"),
            fetch(address, "/jobs"),
            fetch(address, urlsplit(another).path + "jobs"),
            fetch(address, "jobs", Host=f"example.test:{port}"),
            fetch(address, "jobs", Host=f"127.0.0.1.example.test:{port}"),
            fetch(address, f"jobs/{job}/report", Sec_Fetch_Site="same-site", Sec_Fetch_Dest="document"),
            fetch(address, f"jobs/{job}", "DELETE", Origin="http://127.0.0.1:1"),
            fetch(address, f"jobs/{job}", "DELETE", Origin="null"),
        ]
        assert {status for status, _ in refused} == {403}
        assert node.api.job(job).id == job
        assert "taken" in quantctl.command("console", "--port", str(port), expect=1).stderr


def test_another_page_cannot_cancel_a_job_even_with_the_address(quantctl, node, page):
    job = node.api.submit("hang")
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        other.shutdown()
    post = "(url) => fetch(url, {method: 'POST', mode: 'no-cors'}).then(() => null, () => null)"
    with console(quantctl) as address:
        page.evaluate(post, f"{address}jobs/{job}/cancel")
        assert node.api.job(job).state != CANCELLED
        page.goto(address)
        page.evaluate(post, f"{address}jobs/{job}/cancel")
        assert node.api.job(job).state == CANCELLED


def test_a_large_file_arrives_whole_and_a_damaged_one_does_not_arrive(quantctl, node):
    content = np.random.default_rng(0).bytes(3_500_000)
    job = node.api.quantize(content).job_id
    with console(quantctl) as address:
        assert fetch(address, f"jobs/{job}/files/0") == (200, content)
        assert fetch(address, f"jobs/{job}/files/9")[0] == 404
        damage(node.data, content)
        with pytest.raises(http.client.IncompleteRead):
            fetch(address, f"jobs/{job}/files/0")


def test_it_needs_a_server(quantctl):
    assert "--server" in quantctl.command("console", expect=2).stderr
