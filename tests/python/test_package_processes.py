"""The private server, forks, and what importing the package needs."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
import quantd
from harness import PATIENCE, REPOSITORY, children, classifier, is_running, normal, wait_until
from package_fixtures import ENDLESS, slow_model
from quantd._rpc.relay import shared_relay

PRELUDE = """
import multiprocessing, os, sys, threading, time
import quantd

def quantize(server=None):
    return quantd.quantize("model.onnx", "x.npy", server=server, preset="fast", repeat=0)
"""


@pytest.fixture
def temporary(monkeypatch):
    """The TMPDIR of the programs that a test starts."""
    onnx.save(classifier(1), "model.onnx")
    np.save("x.npy", normal(16, 3, 8, 8))
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield Path(folder)


def python(script):
    return [sys.executable, "-c", textwrap.dedent(script)]


def run(script, prelude=PRELUDE):
    done = subprocess.run(python(prelude + textwrap.dedent(script)), capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return done


def descendants(pid):
    return [each for child in children(pid) for each in [child, *descendants(child)]]


def test_the_version_is_the_projects():
    (version,) = re.findall(r"project\(quantd VERSION (\S+)", (REPOSITORY / "CMakeLists.txt").read_text())
    assert quantd.__version__ == version


def test_three_lines_need_no_server_and_no_framework(temporary):
    blocked = "import sys; sys.modules.update(dict.fromkeys(['onnx', 'onnxruntime', 'torch', 'tensorflow', 'keras']))"
    done = run("quantize().save('int8.onnx')", blocked + PRELUDE)
    assert (done.stdout, done.stderr) == ("", "")
    onnx.checker.check_model("int8.onnx")
    assert not list(temporary.iterdir())


def test_a_notebook_without_widgets_shows_the_bar_as_text(temporary):
    kernel = """
import io, sys, types
class OutStream(io.StringIO): pass  # As in Jupyter, it is no terminal.
sys.modules["ipykernel.iostream"] = types.SimpleNamespace(OutStream=OutStream)
sys.stderr = OutStream()
"""
    assert "read calib" in run("quantize(); print(sys.stderr.getvalue())", kernel + PRELUDE).stdout


def test_without_the_program_the_error_says_how_to_get_one(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(quantd.UnavailableError, match="put the program quantd on PATH"):
        quantd.quantize(classifier(), "random")
    Path("quantd").write_text("#!/bin/sh\necho out of luck >&2\nexit 1\n")
    Path("quantd").chmod(0o755)
    with pytest.raises(quantd.UnavailableError, match=r"cannot start a private quantd.*out of luck"):
        quantd.quantize(classifier(), "random")


def test_a_private_server_outlasts_threads_and_forked_children(temporary):
    run("""
        client = quantd.Client()
        starter = threading.Thread(target=quantize, args=[client])
        starter.start()
        starter.join()
        expected = quantize(client).model.to_bytes()
        for uses_client in False, True:
            if os.fork() == 0:
                with client:
                    assert not uses_client or quantize(client).model.to_bytes() == expected
                sys.exit()
            assert os.wait()[1] == 0
            assert quantize(client).model.to_bytes() == expected
    """)
    assert not list(temporary.iterdir())


def test_forks_do_not_disturb_uploads(temporary):
    done = run("""
        import numpy as np, socket
        socket.setdefaulttimeout(0.001)
        with quantd.Client() as client:
            for scale in range(1, 4):
                job = client.submit("model.onnx", np.load("x.npy").repeat(64, axis=0) * scale, preset="fast", repeat=0)
                for _ in range(20):
                    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[0.001])
                    child.start()
                    child.join()
                    assert child.exitcode == 0
                assert job.result().report.verdict.passed
    """)
    assert done.stderr == ""  # A gRPC that is active in the forking process complains there.


def test_a_helper_that_is_killed_is_started_again(server):
    with quantd.Client(server) as client:
        expected = client.inspect(classifier())
        shared_relay()._process.kill()
        assert client.inspect(classifier()) == expected


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_private_server_never_outlives_its_python(temporary, number):
    onnx.save(slow_model(), "model.onnx")
    script = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = quantd.Client()
        job = client.submit("model.onnx", "x.npy", **{ENDLESS})
        job.id
        if (child := os.fork()) == 0:
            os.setsid()
            os.read(0, 1)  # It keeps all that it inherited open until the test ends.
            os._exit(0)
        print(child, flush=True)
        job.result()
    """
    command = python(PRELUDE + textwrap.dedent(script))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            child = int(process.stdout.readline())
            server_processes = set(descendants(process.pid)) - {child}
            assert len(server_processes) >= 3
            os.kill(process.pid, number)
            assert process.wait(PATIENCE) == -number
            wait_until(lambda: not any(map(is_running, server_processes)))
            assert is_running(child)
            assert not list(temporary.iterdir())
        finally:
            process.kill()


def test_a_script_that_ends_still_sends_its_job(server, temporary):
    run(f"""
        import numpy as np
        def late():
            yield np.load("x.npy")
            threading.main_thread().join()
            yield np.load("x.npy")
        quantd.Client({server!r}).submit("model.onnx", late(), request_id="last words", preset="fast")
    """)
    with quantd.Client(server) as client:
        (job,) = [job for job in client.jobs() if job.request_id == "last words"]
        assert client.job(job.id).result().report.verdict.passed
