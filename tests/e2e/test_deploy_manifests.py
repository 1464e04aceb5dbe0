"""The compose files and the Kubernetes manifests: their own tools read them, and quantd runs with their settings."""

import json
import os
import re
import subprocess
from pathlib import Path

import kubernetes_validate
import onnx
import pytest
import yaml
from harness import BIN, REPOSITORY, classifier, make_certificate
from service import Site

DEPLOY = REPOSITORY / "deploy"
TOKEN = "a-token-of-some-length"


def image_settings():
    lines = [line for line in (REPOSITORY / "Dockerfile").read_text().splitlines() if not line.startswith("#")]
    return dict(re.findall(r"(QUANTD_\w+)=(\S+)", "\n".join(lines)))


def image_port(name):
    return int(image_settings()[name].rpartition(":")[2])


def compose(name):
    command = ["docker-compose", "--file", DEPLOY / name, "config", "--format", "json"]
    return json.loads(
        subprocess.check_output(command, env=os.environ | {"TENANT_TOKENS": "unused", "STORE_SECRET": "unused"})
    )["services"]


def manifests(folder="kubernetes"):
    return list(yaml.safe_load_all(subprocess.check_output(["kustomize", "build", DEPLOY / folder])))


def kubernetes(kind, folder="kubernetes"):
    return {document["metadata"]["name"]: document for document in manifests(folder) if document["kind"] == kind}


def nodes_of(deployment):
    """The variables of each kind of quantd container, by role."""
    if deployment == "kubernetes":
        (shared,) = (config["data"] for config in kubernetes("ConfigMap").values())
        containers = [each["spec"]["template"]["spec"]["containers"][0] for each in kubernetes("Deployment").values()]
        nodes = [shared | {entry["name"]: entry["value"] for entry in container["env"]} for container in containers]
    else:
        nodes = [service["environment"] for service in compose(deployment).values() if "build" in service]
    return {node.get("QUANTD_ROLE", "all"): image_settings() | node for node in nodes}


@pytest.mark.parametrize("name", ["docker-compose.yml", "docker-compose.cluster.yml"])
def test_compose_publishes_on_loopback_only_and_prometheus_finds_each_node(name):
    services = compose(name)
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    mounts = [mount for service in services.values() for mount in service["volumes"] if mount["type"] == "bind"]
    assert mounts
    assert all(Path(mount["source"]).exists() for mount in mounts)

    (job,) = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())["scrape_configs"]
    (discovery,) = job["dns_sd_configs"]
    assert discovery["port"] == image_port("QUANTD_METRICS_LISTEN")
    for host, service in services.items():
        names = {host, *(service["networks"].get("default") or {}).get("aliases", [])}
        assert bool(names & set(discovery["names"])) == ("build" in service)


def test_kubernetes_probes_the_health_port_and_scales_workers_that_hold_no_secret():
    deployments = kubernetes("Deployment")
    pods = {name: deployment["spec"]["template"]["spec"] for name, deployment in deployments.items()}
    for pod in pods.values():
        (container,) = pod["containers"]
        probes = [container[f"{kind}Probe"]["grpc"]["port"] for kind in ("startup", "readiness", "liveness")]
        assert probes == [image_port("QUANTD_HEALTH_LISTEN")] * 3
        assert {mount["name"] for mount in container["volumeMounts"]} == {volume["name"] for volume in pod["volumes"]}
        settings = {entry["name"]: entry["value"] for entry in container["env"]}
        assert int(settings["QUANTD_DRAIN_TIMEOUT"].removesuffix("s")) < pod["terminationGracePeriodSeconds"]

    (autoscaler,) = kubernetes("HorizontalPodAutoscaler").values()
    assert autoscaler["spec"]["scaleTargetRef"]["name"] == "quantd-worker"
    assert "replicas" not in deployments["quantd-worker"]["spec"]
    assert not any("secret" in volume for volume in pods["quantd-worker"]["volumes"])
    selector = kubernetes("Service")["quantd"]["spec"]["selector"].items()
    served = [
        name for name, each in deployments.items() if selector <= each["spec"]["template"]["metadata"]["labels"].items()
    ]
    assert served == ["quantd-api"]


@pytest.mark.parametrize("folder", ["kubernetes", "kubernetes-by-backlog"])
@pytest.mark.parametrize("version", ["1.27", "1.37"])
def test_the_manifests_fit_the_schemas_of_kubernetes(folder, version):
    for document in manifests(folder):
        kubernetes_validate.validate(document, version, strict=True)
        with pytest.raises(kubernetes_validate.ValidationError):
            kubernetes_validate.validate(document | {"misspelt": 1}, version, strict=True)


def test_the_nodes_of_a_cluster_share_a_bucket_and_no_volume():
    for deployment in ("kubernetes", "docker-compose.cluster.yml"):
        assert len({node["QUANTD_STORE"] for node in nodes_of(deployment).values()}) == 1
    pods = [each["spec"]["template"]["spec"] for each in kubernetes("Deployment").values()]
    assert {key for pod in pods for volume in pod["volumes"] for key in volume} == {"name", "emptyDir", "secret"}
    nodes = [service for service in compose("docker-compose.cluster.yml").values() if "build" in service]
    assert not any("source" in volume for node in nodes for volume in node["volumes"])


def test_the_autoscaler_by_backlog_reads_a_metric_that_counts_waiting_and_running_jobs(site):
    (autoscaler,) = kubernetes("HorizontalPodAutoscaler", "kubernetes-by-backlog").values()
    name = autoscaler["spec"]["metrics"][0]["external"]["metric"]["name"]
    (rule,) = yaml.safe_load((DEPLOY / "kubernetes-by-backlog" / "adapter-rules.yml").read_text())["externalRules"]
    assert rule["metricsQuery"].startswith(f"max({name}{{")
    node = site.start()
    node.api.quantize("ended")
    node.api.worker_of(node.api.submit("hang"))
    node.api.submit("waiting")
    assert node.metric(name) == 2


def test_a_job_may_use_at_most_nine_tenths_of_its_container():
    (container,) = kubernetes("Deployment")["quantd-worker"]["spec"]["template"]["spec"]["containers"]
    service = compose("docker-compose.cluster.yml")["worker"]
    limits = {
        "kubernetes": int(container["resources"]["limits"]["memory"].removesuffix("Gi")) << 30,
        "docker-compose.cluster.yml": int(service["deploy"]["resources"]["limits"]["memory"]),
    }
    for deployment, limit in limits.items():
        allowed = nodes_of(deployment)["worker"]["QUANTD_WORKER_MEMORY_LIMIT"]
        assert int(allowed.removesuffix("GiB")) << 30 <= 0.9 * limit


@pytest.mark.parametrize("deployment", ["docker-compose.yml", "docker-compose.cluster.yml", "kubernetes"])
def test_a_job_runs_with_the_settings_of_each_deployment(deployment, quantctl, tmp_path, request, monkeypatch):
    nodes = nodes_of(deployment)
    flags = re.findall(r"--([a-z-]+)", subprocess.check_output([BIN / "quantd", "--help"], text=True))
    known = {"QUANTD_" + flag.upper().replace("-", "_") for flag in flags}
    assert {name for settings in nodes.values() for name in settings if not name.startswith("AWS_")} <= known
    front = nodes.get("api") or nodes["all"]
    assert ("QUANTD_TOKENS_FILE" in front) != ("QUANTD_INSECURE" in front)

    make_certificate("quantd")
    Path("tokens").write_text(f"tenant {TOKEN}\n")
    files = {"QUANTD_TOKENS_FILE": "tokens", "QUANTD_TLS_CERT": "quantd.crt", "QUANTD_TLS_KEY": "quantd.key"}
    # The site's flags put every address on loopback, and the data in a folder of its own.
    needs = {"temporal": "QUANTD_TEMPORAL", "object_store": "QUANTD_STORE"}
    with Site(
        tmp_path, *(request.getfixturevalue(each) if name in front else None for each, name in needs.items())
    ) as site:
        for settings in nodes.values():
            local = {name: files.get(name, value) for name, value in settings.items() if name.startswith("QUANTD_")}
            quantctl.server = site.start(program=BIN / "quantd", environment=local).address or quantctl.server
        onnx.save(classifier(), "model.onnx")
        tls = ["--tls-ca", "quantd.crt", "--tls-server-name", "quantd"] if "QUANTD_TLS_CERT" in front else []
        if "QUANTD_TOKENS_FILE" in front:
            assert "--token-file" in quantctl.run("random", *tls, expect=1).stderr
            monkeypatch.setenv("QUANTCTL_TOKEN", TOKEN)
        quantctl.run("random", *tls)
