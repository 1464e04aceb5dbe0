"""The alert rules and the dashboard, against a real server and a real Prometheus."""

import json
import re
import shutil
import subprocess

import pytest
import yaml
from harness import REPOSITORY, wait_until
from monitoring import PROMETHEUS, running_prometheus

(GROUP,) = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"]
PANELS = json.loads((REPOSITORY / "deploy" / "grafana" / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


def test_each_metric_and_label_that_is_named_exists(site):
    node = site.start()
    node.api.quantize("echo")
    series = [line for line in node.scrape() if not line.startswith("#")]
    for query in QUERIES + [rule["expr"] for rule in GROUP["rules"]]:
        named = re.findall(r'(quantd_\w+)(?:\{(\w+)=~?"(.*?)"\})?', query)
        assert named or 'job="quantd"' in query, query
        for name, label, values in named:
            found = " ".join(line for line in series if re.match(name + "[ {]", line))
            assert found, name
            assert not label or all(f'{label}="{value}"' in found for value in values.split("|")), query
            assert all(f'{grouping}="' in found for grouping in re.findall(r"by \((\w+)\)", query)), query


def test_prometheus_fills_each_panel_and_notices_a_dead_server(site, tmp_path):
    node = site.start("--gc-interval", "1s")
    node.api.quantize("echo")
    with running_prometheus(tmp_path / "prometheus", node.metrics_address) as ask:

        def alerts():
            return {alert["labels"]["alertname"] for alert in ask("alerts")["alerts"]} - {"QuantdDiskLow"}

        for query in QUERIES:
            wait_until(lambda query=query: ask("query", query=query.replace("$__rate_interval", "1m"))["result"])
        wait_until(lambda: not alerts())
        (group,) = ask("rules")["groups"]
        assert [rule["health"] for rule in group["rules"]] == ["ok"] * len(GROUP["rules"])
        node.kill()
        wait_until(lambda: alerts() == {"QuantdDown", "QuantdNodeDown"})


# For each alert: series, a value a minute, under which it fires within three hours; and a near miss.
STORIES = {
    "QuantdDown": ({'up{job="quantd"}': "0x180"}, {'up{job="quantd"}': "1x180"}),
    "QuantdNodeDown": ({'up{job="quantd"}': "0x180"}, {'up{job="quantd"}': "1x177 0x2"}),
    # One of two nodes vanishes; an autoscaler takes away the node that it added.
    "QuantdNodeMissing": tuple(
        {'up{job="quantd",instance="a"}': "1x180", 'up{job="quantd",instance="b"}': values}
        for values in ("1x170 stale", "_x60 1x110 stale")
    ),
    "QuantdQueueStalled": tuple({"quantd_queue_depth": "3x180", "quantd_busy_workers": f"{n}x180"} for n in (0, 1)),
    "QuantdQueueSlow": tuple(
        {
            f'quantd_queue_wait_seconds_bucket{{le="{bound}"}}': f"0+{count}x180"
            for bound, count in (("1000", quick), ("3000", 100), ("+Inf", 100))
        }
        for quick in (80, 95)
    ),
    "QuantdQueueErrors": tuple({"quantd_queue_errors_total": values} for values in ("0+1x180", "0x178 9 9")),
    "QuantdStoreErrors": tuple({"quantd_store_errors_total": values} for values in ("0+1x180", "0x178 9 9")),
    "QuantdWorkersUnconfined": tuple({'quantd_worker_confinement{mechanism="landlock"}': f"{n}x180"} for n in (0, 1)),
    "QuantdJobsFailing": tuple(
        {'quantd_jobs_total{outcome="failed"}': "0+1x180", 'quantd_jobs_total{outcome="invalid"}': f"0+{others}x180"}
        for others in (5, 20)
    ),
    "QuantdWorkersCrashing": tuple({"quantd_worker_crashes_total": f"0x175 {n}x4"} for n in (6, 3)),
    "QuantdRefusingWork": tuple(
        {f'quantd_refusals_total{{reason="{reason}"}}': "0+1x180"} for reason in ("queue_full", "memory_limit")
    ),
    "QuantdBadTokens": tuple({'quantd_refusals_total{reason="unauthenticated"}': f"0+{n}x180"} for n in (10, 1)),
    "QuantdDiskFull": tuple({'quantd_refusals_total{reason="disk_full"}': values} for values in ("0x178 1 1", "1x180")),
    "QuantdDataDamaged": tuple(
        {"quantd_damaged_blobs_total": "0x60 2x119", "quantd_damaged_records_total": values}
        for values in ("_x170 1x10", "1x180")
    ),
    "QuantdDiskLow": tuple({"quantd_disk_free_bytes": f"{gib * 2**30}x180"} for gib in (4, 6)),
    "QuantdOverDiskBudget": tuple(
        {"quantd_store_bytes": values, "quantd_store_budget_bytes": "5x180"} for values in ("6x180", "4x100 6x79")
    ),
    "QuantdGarbageNotCollected": tuple(
        {"quantd_gc_last_success_timestamp_seconds": values} for values in ("60x180", "0+60x180")
    ),
}


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, which conda-forge's Prometheus lacks")
def test_each_alert_fires_for_its_cause_and_not_for_a_near_miss(tmp_path):
    subprocess.run(["promtool", "check", "config", PROMETHEUS / "prometheus.yml"], check=True)
    tests = [
        {
            "name": rule["alert"],
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="{rule["alert"]}", alertstate="firing"}}) or vector(0)',
                    "eval_time": "3h",
                    "exp_samples": [{"labels": "{}", "value": firing}],
                }
            ],
        }
        for rule in GROUP["rules"]
        for series, firing in zip(STORIES[rule["alert"]], (1, 0), strict=True)
    ]
    suite = {"rule_files": [str(PROMETHEUS / "alerts.yml")], "tests": tests}
    (tmp_path / "tests.yml").write_text(yaml.safe_dump(suite))
    subprocess.run(["promtool", "test", "rules", tmp_path / "tests.yml"], check=True)
