"""The defaults under a container's limits. Each server sees made-up control groups, so nothing enforces them."""

import os

import pytest
from harness import unsanitized, wait_until
from service import FAILED, RUNNING, with_own_mounts


def container(cpu="max 100000", memory="max"):
    script = """for mount in $(awk '$(NF-2) ~ /^cgroup2?$/ {print $5}' /proc/self/mountinfo); do
        mount -t tmpfs none "$mount"; echo "$1" > "$mount/cpu.max"; echo "$2" > "$mount/memory.max"; done"""
    return with_own_mounts(script, cpu, str(memory))


@pytest.mark.parametrize(
    ("cpu", "flags", "threads"),
    [
        ("max 100000", [], len(os.sched_getaffinity(0))),
        ("100000 100000", [], 1),
        ("100000 100000", ["--private"], 1),
        ("100000 100000", ["--threads-per-worker", 3], 3),
    ],
)
def test_threads_follow_the_cpu_quota(site, cpu, flags, threads):
    assert site.start(*flags, wrapper=container(cpu)).api.quantize("net").report.sizes.quantized_bytes == threads


@pytest.mark.parametrize(("memory", "budget"), [(400, 300), (2560, 2048)])
def test_the_default_budget_leaves_headroom(site, memory, budget):
    assert site.start(wrapper=container(memory=memory << 20)).metric("quantd_memory_budget_bytes") == budget << 20


@unsanitized
def test_workers_that_each_keep_their_limit_cannot_fill_the_container_together(site):
    node = site.start("--workers", 2, wrapper=container(memory=600 << 20))
    api = node.api
    jobs = [api.submit("hog")]  # It takes 300 MiB, and is estimated at none.
    api.worker_of(jobs[0])
    api.quantize("modest")
    assert node.metric("quantd_worker_crashes_total") == 0

    jobs.append(api.submit("hog"))
    wait_until(lambda: any(api.job(job_id).state == FAILED for job_id in jobs))
    survivor, failed = sorted(map(api.job, jobs), key=lambda job: job.state)
    assert survivor.state == RUNNING
    assert "together passed 525 MiB" in failed.error.message
