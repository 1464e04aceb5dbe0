"""A stand-in server that shows exactly what a client sent, and answers as a test tells it to."""

import hashlib
import struct
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import onnx
from quantd.v1 import data_pb2, service_pb2, service_pb2_grpc, tasks_pb2


class Recorder(service_pb2_grpc.QuantizerServicer):
    def __init__(self):
        self.blobs = {}  # By SHA-256, whole or in part.
        self.uploaded_bytes = 0
        self.request = None
        self.result = tasks_pb2.QuantizeModelResponse()
        self.inspection = tasks_pb2.InspectModelResponse()
        self.pieces = []
        self.job_ids = []
        self.result.report.verdict.passed = True
        self.result.model.onnx.CopyFrom(self.store(b"the result"))
        self.updates = [{"stage": "STAGE_CALIBRATE", "done": done, "total": 2} for done in range(3)]
        self.calls = defaultdict(list)  # By method.
        self.faults = defaultdict(list)
        self.server = None
        self.address = self.listen()

    def listen(self, credentials=None):
        """Serves on a new port, in place of the old one."""
        if self.server:
            self.server.stop(None).wait()
        self.server = grpc.server(ThreadPoolExecutor(2))
        service_pb2_grpc.add_QuantizerServicer_to_server(self, self.server)
        free = "127.0.0.1:0"
        port = self.server.add_secure_port(free, credentials) if credentials else self.server.add_insecure_port(free)
        self.server.start()
        return f"127.0.0.1:{port}"

    def fail(self, method, code, trailers=None):
        """Has one more call of a method fail, when it has done a part of its work."""
        self.faults[method].append((code, trailers or {}))

    def record(self, method, request, context):
        metadata = dict(context.invocation_metadata())
        self.calls[method].append(SimpleNamespace(request=request, metadata=metadata, time=time.monotonic()))
        if self.faults[method]:
            code, trailers = self.faults[method].pop(0)
            context.set_trailing_metadata(tuple(trailers.items()))
            context.abort(code, "as told")

    def store(self, content):
        digest = data_pb2.Digest(sha256=hashlib.sha256(content).hexdigest(), size_bytes=len(content))
        self.blobs[digest.sha256] = content
        return data_pb2.Blob(digest=digest)

    def content(self, blob):
        if not blob.HasField("digest"):
            return blob.data
        assert hashlib.sha256(self.blobs[blob.digest.sha256]).hexdigest() == blob.digest.sha256
        return self.blobs[blob.digest.sha256]

    def array(self, tensor):
        content, count = self.content(tensor.content)[tensor.offset :], int(np.prod(tensor.shape))
        if tensor.type != data_pb2.DATA_TYPE_STRING:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.type)
            return np.frombuffer(content, dtype, count).reshape(tensor.shape)
        strings = []
        for _ in range(count):
            end = 4 + struct.unpack_from("<I", content)[0]
            strings.append(content[4:end].decode())
            content = content[end:]
        return np.array(strings).reshape(tensor.shape)

    def arrays(self, name="x", part="calibration"):
        """One input of each batch."""
        return [self.array(batch.inputs[name]) for batch in getattr(self.request, part)]

    def labels(self, part="calibration"):
        batches = getattr(self.request, part)
        return [self.array(batch.labels).tolist() for batch in batches if batch.HasField("labels")]

    def FindMissingBlobs(self, request, context):
        self.record("FindMissingBlobs", request, context)
        held = [(digest, len(self.blobs.get(digest.sha256, b""))) for digest in request.digests]
        missing = [{"digest": digest, "committed_bytes": size} for digest, size in held if size < digest.size_bytes]
        return service_pb2.FindMissingBlobsResponse(missing=missing)

    def UploadBlob(self, chunks, context):
        chunks = list(chunks)[: 1 if self.faults["UploadBlob"] else None]
        key = chunks[0].digest.sha256
        content = bytearray(self.blobs.get(key, b""))
        for chunk in chunks:
            assert chunk.offset == len(content)
            content += chunk.data
            self.uploaded_bytes += len(chunk.data)
        self.blobs[key] = bytes(content)
        self.record("UploadBlob", None, context)
        return service_pb2.UploadBlobResponse(committed_bytes=len(content))

    def SubmitJob(self, request, context):
        self.request = request.request
        self.record("SubmitJob", request, context)
        return service_pb2.SubmitJobResponse(job={"id": "job"})

    def WatchJob(self, request, context):
        for progress in self.updates:
            yield service_pb2.WatchJobResponse(job={"state": "JOB_STATE_RUNNING", "progress": progress})
        self.record("WatchJob", request, context)
        yield service_pb2.WatchJobResponse(job={"state": "JOB_STATE_COMPLETED", "result": self.result})

    def ListJobs(self, request, context):
        start = int(request.page_token or 0)
        end = start + min(request.page_size, 1000)
        jobs = [{"id": job_id} for job_id in self.job_ids[start:end]]
        return service_pb2.ListJobsResponse(jobs=jobs, next_page_token=str(end) if end < len(self.job_ids) else "")

    def InspectModel(self, request, context):
        self.request = request
        return self.inspection

    def CompareModels(self, request, context):
        self.request = request
        return tasks_pb2.CompareModelsResponse(report=self.result.report)

    def SplitModel(self, request, context):
        self.request = request
        return tasks_pb2.SplitModelResponse(pieces=[{"onnx": self.store(piece)} for piece in self.pieces])

    def DownloadBlob(self, request, context):
        content = self.blobs[request.digest.sha256][request.offset :]
        yield service_pb2.DownloadBlobResponse(data=content[:4])
        self.record("DownloadBlob", request, context)
        yield service_pb2.DownloadBlobResponse(data=content[4:])
