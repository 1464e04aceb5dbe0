"""Runs a delivered model in a runtime of this machine, and has the server judge its outputs."""

import contextlib
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from quantd._data.arrays import Array, numpy_type, to_numpy
from quantd._data.batches import BatchWriter, read_batches
from quantd._data.blobs import BlobSet
from quantd._data.cut import Batch
from quantd._data.onnx_outline import Outline
from quantd._data.samples import Samples
from quantd._data.sent_batches import samples_at
from quantd._errors import InvalidInputError, QuantdError
from quantd._model import Model, model_message, model_outline
from quantd._options import CompareOptions
from quantd._report import Report
from quantd._rpc.connection import Connection
from quantd._rpc.transfer import with_blobs
from quantd._runtimes import RUNTIMES, Run
from quantd._support.progress import Progress
from quantd._support.text import enum_word, printable
from quantd.v1 import data_pb2, options_pb2, tasks_pb2


@dataclass(frozen=True)
class Sent:
    """What a job was given. `batches` are those that its evaluation samples are in."""

    model: Model
    batches: Sequence[data_pb2.Batch]
    blobs: BlobSet


@dataclass(frozen=True)
class Origin:
    """Where a result came from. This process has not sent the job, if `sent` is None."""

    connection: Connection
    shows_progress: bool
    evaluated: Sequence[tasks_pb2.SamplePlace]
    sent: Sent | None


def verify(
    model: Model, report: Report, origin: Origin, runtime: str | Run | None, evaluation: Any, reference: Model | None
) -> Report:
    reference = reference or (origin.sent.model if origin.sent else None)
    if reference is None:
        raise InvalidInputError("reference: this process did not send the job, so give the float model")
    outline, blobs = model_outline(model), BlobSet()
    if evaluation is not None:
        samples = read_batches(Samples(evaluation, "eval"), outline.inputs, None, with_labels=True)
    elif origin.sent and origin.evaluated:
        sent = origin.sent
        samples = samples_at(origin.evaluated, sent.batches, model_outline(sent.model).inputs, sent.blobs)
    else:
        raise InvalidInputError("eval: none of the job's samples are at hand, so give some")

    with Progress(origin.shows_progress) as progress, _loaded(model, report, runtime) as (name, run):
        writer = BatchWriter(blobs, "eval")
        for count, (place, batch) in enumerate(samples):
            progress.show("run the model", count, len(origin.evaluated) if evaluation is None else 0)
            inputs = _inputs(batch, outline)
            # Copies, since a runtime may write to its inputs.
            outputs = _by_name(run({key: array.copy() for key, array in inputs.items()}), outline.outputs)
            writer.add(place, inputs, batch.classes, outputs)
        request = tasks_pb2.CompareModelsRequest(
            reference=model_message(reference, blobs),
            evaluation=writer.finish(),
            options=_requirements(report.options),
            runtime=printable(name),
        )
        # The job's own connection may be closed by now, and its private server gone.
        with contextlib.closing(origin.connection.another()) as connection:
            answer = with_blobs(
                connection, blobs, progress, lambda: connection.call("CompareModels", request, progress)
            )
    return Report(answer.report)


@contextlib.contextmanager
def _loaded(model: Model, report: Report, runtime: str | Run | None) -> Iterator[tuple[str, Run]]:
    if callable(runtime):
        yield f"the function {getattr(runtime, '__name__', type(runtime).__name__)}", runtime
        return
    name = runtime or enum_word(options_pb2.Target.DESCRIPTOR, report.options.target)
    if name not in RUNTIMES:
        raise InvalidInputError(
            f"runtime: quantd cannot load a model in {name!r}; give one of {', '.join(map(repr, RUNTIMES))}, "
            "or a function from a dict of inputs to the outputs"
        )
    with tempfile.TemporaryDirectory(prefix="quantd-") as folder:
        model.save(path := Path(folder, "model.onnx"))
        with _refusal_by(name):
            words, run = RUNTIMES[name](path, report)
        yield words, _refusal_by(name)(run)


@contextlib.contextmanager
def _refusal_by(runtime: str) -> Iterator[None]:
    try:
        yield
    except QuantdError:
        raise
    except Exception as error:  # The runtimes' errors have no base of their own.
        raise QuantdError(f"the model does not run in {runtime}: {error}") from error


def _inputs(batch: Batch, outline: Outline) -> dict[str, Array]:
    try:
        return {
            port.name: array.astype(numpy_type(port.element_type), casting="same_kind", copy=False)
            for port, array in zip(outline.inputs, batch.arrays, strict=True)
        }
    except TypeError as error:
        raise InvalidInputError(f"eval: {error}") from None


def _by_name(outputs: Any, names: Sequence[str]) -> dict[str, Array]:
    if not isinstance(outputs, Mapping):
        values = outputs if isinstance(outputs, list | tuple) else [outputs]
        if len(values) != len(names):
            raise InvalidInputError(f"runtime: the model has {len(names)} output(s), but it gave {len(values)}")
        outputs = dict(zip(names, values, strict=True))
    if missing := [name for name in names if name not in outputs]:
        raise InvalidInputError(f"runtime: it gave no output {missing[0]!r}")
    return {name: to_numpy(outputs[name]) for name in names}


def _requirements(job: options_pb2.Options) -> options_pb2.Options:
    """Those of the job that outputs alone can meet."""
    options = options_pb2.Options()
    options.CopyFrom(job)
    for field, _ in job.ListFields():
        if field.name not in CompareOptions.__annotations__ or field.name in ("repeat", "warm_up", "random_batches"):
            options.ClearField(field.name)
    if options.HasField("require"):
        options.require.values[:] = [
            bound for bound in job.require.values if not re.match(r"\s*(size|latency)_ratio", bound)
        ]
    return options
