"""What a worker that has been taken over can reach. The scripted engine tries it, on what the test has made."""

import os
import select
import socket
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import BIN, ENVIRONMENT, classifier, make_model, normal, wait_until
from service import blob_path, digest, model, refusal

ALLOWED, NO_FILE, NO_CALL = "Success", "Permission denied", "Function not implemented"
LANDLOCK, SECCOMP = ["landlock_create_ruleset"], ["seccomp", "prctl:22"]  # 22 is PR_SET_SECCOMP.


def attempt(api, action, target="", **fields):
    return refusal(api.quantize, f"try {action} {target}", **fields).details()


def on_a_kernel_without(calls):
    """A wrapper under which those system calls fail as unknown ones do."""
    script = f"""import ctypes, os, sys
library = ctypes.CDLL({str(ENVIRONMENT / "lib" / "libseccomp.so")!r})
library.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(library.seccomp_init(0x7FFF0000))
for name, *first in (call.split(":") for call in {calls}):
    equals = (ctypes.c_uint64 * 3)(4 << 32, *map(int, first))
    number = library.seccomp_syscall_resolve_name(name.encode())
    assert library.seccomp_rule_add_array(rules, 0x50026, number, len(first), equals) == 0
assert library.seccomp_load(rules) == 0
os.execv(sys.argv[1], sys.argv[1:])"""
    return [sys.executable, "-S", "-c", script]


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def was_reached(listener):
    return bool(select.select([listener], [], [], 0)[0])


def test_a_worker_has_its_own_jobs_files_and_no_others(site):
    node, ada, bob = site.start_with_tenants("--require-confinement")
    bob.upload(b"bob's")
    ada.quantize("ada's earlier job")
    own = blob_path(node.data, digest(b"sample")["sha256"], "ada")
    sample = {"calibration": [{"inputs": {"x": {"content": {"data": b"sample"}}}}]}

    assert attempt(ada, "read", own, **sample) == attempt(ada, "scratch", "notes") == ALLOWED
    others = [
        blob_path(node.data, digest(b"bob's")["sha256"], "bob"),
        blob_path(node.data, digest(b"ada's earlier job")["sha256"], "ada"),
        own,  # Of another job now.
        node.data / "blobs",
        node.data / "jobs.sqlite",
        site.tokens,
        f"/proc/{node.process.pid}/environ",
    ]
    assert {attempt(ada, "read", path) for path in others} == {NO_FILE}
    for path in (own, site.tokens, site.folder / "new", node.data / "scratch" / "new"):
        assert attempt(ada, "write", path, **sample) == NO_FILE
    assert attempt(ada, "scratch", "../outside") == NO_FILE
    assert attempt(ada, "chmod", site.tokens) == attempt(ada, "truncate", own, **sample) == NO_CALL
    assert refusal(ada.InspectModel, model=model(f"try read {site.tokens}")).details() == NO_FILE


def test_a_worker_has_no_network_and_reaches_no_process(site, listener):
    node = site.start()
    assert attempt(node.api, "connect", listener.getsockname()[1]) == NO_CALL
    assert not was_reached(listener)
    assert attempt(node.api, "signal", node.process.pid) == attempt(node.api, "fork") == NO_CALL
    assert [node.metric(f'quantd_worker_confinement{{mechanism="{name}"}}') for name in ("landlock", "seccomp")] == [
        1,
        1,
    ]
    assert "workers can reach" not in node.log_path.read_text()


def test_confinement_needs_no_privilege(site):
    wrapper = ["setpriv", "--no-new-privs", "--inh-caps=-all", *["--bounding-set=-all"] * (os.geteuid() == 0)]
    node = site.start("--require-confinement", wrapper=wrapper)
    assert attempt(node.api, "read", node.data / "format-version") == NO_FILE


@pytest.mark.parametrize("missing", [LANDLOCK, SECCOMP, LANDLOCK + SECCOMP], ids=["landlock", "seccomp", "both"])
def test_a_kernel_that_lacks_a_mechanism_is_reported_or_fatal(site, listener, missing):
    works = {"landlock": LANDLOCK[0] not in missing, "seccomp": SECCOMP[0] not in missing}
    node = site.start(wrapper=on_a_kernel_without(missing))
    assert {name: node.metric(f'quantd_worker_confinement{{mechanism="{name}"}}') for name in works} == works
    assert sum("workers can reach" in line["message"] for line in node.log()) == 2 - sum(works.values())
    assert attempt(node.api, "read", node.data / "format-version") == (NO_FILE if works["landlock"] else ALLOWED)
    attempt(node.api, "connect", listener.getsockname()[1])
    assert was_reached(listener) != works["seccomp"]

    node.kill()
    with pytest.raises(AssertionError, match="--require-confinement: workers can reach"):
        node.start("--require-confinement")
    assert node.process.wait() == 1


def test_the_real_engine_works_and_is_silent_when_confined(site, quantctl):
    node = site.start("--require-confinement", program=BIN / "quantd")
    quantctl.server = node.address
    onnx.save(classifier(), "model.onnx")
    quantctl.run("random")
    # ONNX Runtime loads a locale for this operator.
    body = 'y = StringNormalizer<case_change_action = "LOWER", locale = "C.UTF-8">(s)  z = MatMul(x, w)'
    model = make_model("(string[2] s, float[1,8] x) => (string[N] y, float[1,8] z)", body, w=normal(8, 8))
    onnx.save(model, "model.onnx")
    np.savez("words.npz", s=np.array([["One", "Two"]] * 16), x=normal(16, 1, 8))
    quantctl.run("words.npz")
    assert {line["level"] for line in node.log()} == {"info"}
    # A lock that another thread held would stay locked in each worker.
    wait_until(lambda: len(node.workers()) == 2)
    assert [len(list(Path(f"/proc/{launcher}/task").iterdir())) for launcher in node.workers()] == [1, 1]
