"""A real Prometheus."""

import contextlib
import json
import shutil
import subprocess
import urllib.parse
import urllib.request

import yaml
from harness import PATIENCE, REPOSITORY
from service import free_port

PROMETHEUS = REPOSITORY / "deploy" / "prometheus"


@contextlib.contextmanager
def running_prometheus(folder, target):
    """Runs the shipped configuration, but faster and with one target. Gives a function that calls its API."""
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "200ms", "evaluation_interval": "200ms"}
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [target]}]
    shutil.copytree(PROMETHEUS, folder)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, **parameters):
        with direct.open(
            f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}", timeout=PATIENCE
        ) as page:
            return json.load(page)["data"]

    with subprocess.Popen(
        ["prometheus", f"--web.listen-address={address}"], cwd=folder, stderr=subprocess.PIPE
    ) as process:
        try:
            assert any(b"ready to receive web requests" in line for line in process.stderr)
            yield ask
        finally:
            process.kill()
