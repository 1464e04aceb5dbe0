"""What a drain waits for, and what its callers hear."""

import collections
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from harness import PATIENCE, wait_until
from service import NOT_SERVING, Api, Code, digest, refusal


def poll_until_gone(node, codes):
    """Calls as fast as it can. The server must end within PATIENCE."""
    api = Api(node.address)
    while node.process.poll() is None:
        try:
            api.ListJobs()
            codes[Code.OK] += 1
        except grpc.RpcError as error:
            codes[error.code()] += 1


@pytest.mark.parametrize(("timeout", "rounds"), [("1h", 1), ("0", 8)])
def test_callers_that_poll_hold_up_no_drain_and_hear_only_unavailable(site, timeout, rounds):
    for _ in range(rounds):
        node = site.start("--drain-timeout", timeout)
        counts = [collections.Counter() for _ in range(8)]
        with ThreadPoolExecutor(len(counts)) as threads:
            try:
                for codes in counts:
                    threads.submit(poll_until_gone, node, codes)
                wait_until(lambda counts=counts: all(counts))
                node.stop()
            finally:
                node.kill()
        assert set().union(*counts) <= {Code.OK, Code.UNAVAILABLE}


def test_a_drain_waits_for_downloads(site):
    node = site.start("--drain-timeout", "1h")
    large = b"m" * (40 << 20)  # More than the connection buffers.
    node.api.upload(large)
    early = node.api.DownloadBlob(digest=digest(large))
    first = next(early).data
    node.process.terminate()
    wait_until(lambda: node.api.health() == NOT_SERVING)
    late = Api(node.address).DownloadBlob(digest=digest(large))
    next(late)
    assert first + b"".join(chunk.data for chunk in early) == large
    with pytest.raises(subprocess.TimeoutExpired):
        node.process.wait(2)  # Longer than it lingers.
    assert len(first) + sum(len(chunk.data) for chunk in late) == len(large)
    assert node.process.wait(PATIENCE) == 0


def test_streams_that_outlast_the_drain_get_unavailable(site):
    node = site.start("--drain-timeout", "0")
    large = b"m" * (40 << 20)
    node.api.upload(large)
    download = node.api.DownloadBlob(digest=digest(large))
    next(download)
    over = threading.Event()

    def stalled():
        yield {"digest": digest(b"hello"), "data": b"he"}
        over.wait(PATIENCE)

    upload = node.api.start_upload(stalled())
    wait_until(lambda: node.api.missing(b"hello") == 2)
    node.stop()
    assert (upload.code(), refusal(list, download).code()) == (Code.UNAVAILABLE, Code.UNAVAILABLE)
    over.set()


def test_a_stopped_server_leaves_no_socket_and_no_log_of_its_database(site):
    socket = site.folder / "socket"
    node = site.start("--listen", f"unix:{socket}", "--drain-timeout", "0")
    node.api.quantize("net")
    left = [socket, node.data / "jobs.sqlite-wal"]
    assert all(path.exists() for path in left)
    node.stop()
    assert not any(path.exists() for path in left)
