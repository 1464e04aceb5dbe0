"""PyTorch modules through the package, against the module itself in ONNX Runtime."""

import itertools
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import quantd
import torch
from harness import PATIENCE, sqnr_db, wait_until
from quantd._data.arrays import to_numpy
from quantd._data.samples import Samples
from quantd._export.torch_call import bind, flatten_outputs
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FAST = {"preset": "fast", "repeat": 0}
RANDOM = torch.Generator().manual_seed(0)
IMAGES, CLASSES = torch.randn(70, 3, 8, 8, generator=RANDOM), torch.arange(70) % 10
A, TOKENS = torch.randn(70, 4, generator=RANDOM), torch.ones(70, 5, dtype=torch.int64)


def network():
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(576, 10)
    )
    net(IMAGES * 2 + 1)  # Gives the batch norm statistics of its own.
    return net


def module(forward, **members):
    made = type("Net", (nn.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(made, name, member)
    return made


def run(model, **inputs):
    session = onnxruntime.InferenceSession(model.to_bytes(), providers=["CPUExecutionProvider"])
    outputs = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    return dict(zip([output.name for output in session.get_outputs()], outputs, strict=True))


def shapes(model):
    return {
        port.name: [axis.dim_param or axis.dim_value for axis in port.type.tensor_type.shape.dim]
        for port in model.to_onnx().graph.input
    }


def test_a_forking_loader_beside_a_live_channel_and_a_private_server():
    net = network()
    net[1].eval()
    before = {name: tensor.clone() for name, tensor in net.state_dict().items()}
    loader = DataLoader(TensorDataset(IMAGES, CLASSES), 32, num_workers=2, multiprocessing_context="fork")
    with quantd.Client() as client:
        assert not list(client.jobs())
        result = client.quantize(net, loader, eval=loader, exclude=["5/*"], **FAST)
        job = client.submit(quantd.export(result.model), loader, **FAST)
        assert sum(len(labels) for _, labels in loader) == 70
        assert job.result().report.verdict.passed

    assert [layer.training for layer in net] == [True, False, True, True, True, True]
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert result.report.samples.calibration == result.report.accuracy.labelled_samples == 70
    assert [layer.name for layer in result.report.layers if layer.op_type == "Conv"] == ["0/Conv"]
    assert shapes(result.model) == {"input": ["batch", 3, 8, 8]}
    assert __file__.encode() not in result.model.to_bytes()
    assert sqnr_db(net.eval()(IMAGES[:1]).detach().numpy(), run(result.model, input=IMAGES[:1])["output"]) > 25


def test_a_compiled_distributed_bfloat16_module_from_single_samples():
    net = network().bfloat16()
    net[0] = torch.compile(net[0], backend="eager")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        wrapped = torch.compile(nn.parallel.DistributedDataParallel(net), backend="eager")
        exported = quantd.export(wrapped, TensorDataset(IMAGES.bfloat16(), CLASSES))
    finally:
        torch.distributed.destroy_process_group()
    assert wrapped.training and net[5].weight.dtype == torch.bfloat16
    expected = network().bfloat16().float().eval()(IMAGES).detach()
    np.testing.assert_allclose(run(exported, input=IMAGES)["output"], expected, atol=1e-4)


def test_a_hugging_face_model_from_a_generator_of_encodings(server):
    import transformers

    torch.manual_seed(0)
    config = transformers.DistilBertConfig(vocab_size=50, dim=32, hidden_dim=32, n_layers=1, n_heads=2)
    model = transformers.DistilBertForSequenceClassification(config)

    def encoding(rows, length):
        ids = torch.randint(1, 50, (rows, length))
        ids[0, length // 2 :] = 0
        columns = {"attention_mask": (ids > 0).long(), "input_ids": ids, "token_type_ids": ids * 0}
        return transformers.BatchEncoding({**columns, "labels": ids[:, 0] % 2})

    result = quantd.quantize(model, (encoding(8, length) for length in (6, 9, 4)), server=server, **FAST)
    assert result.report.samples.calibration + result.report.accuracy.labelled_samples == 24
    assert list(shapes(result.model)) == ["input_ids", "attention_mask"]
    unseen = {name: tensor for name, tensor in encoding(3, 12).items() if name in shapes(result.model)}
    (logits,) = run(result.model, **unseen).items()
    assert logits[0] == "logits"
    assert sqnr_db(model.eval()(**unseen).logits.detach().numpy(), logits[1]) > 20


def test_submit_takes_the_weights_of_that_moment_and_lets_training_go_on(server, monkeypatch):
    net = module(lambda self, x: self.body(x), body=network())  # No other process can import its class.
    expected = net.eval()(IMAGES).detach().numpy()
    trained = threading.Event()

    def batches():
        yield IMAGES[:32]
        assert trained.wait(PATIENCE)
        yield IMAGES[32:]

    monkeypatch.setattr(torch.onnx, "export", lambda *_, **__: pytest.fail("it exported in the training process"))
    with quantd.Client(server) as client:
        job = client.submit(net.train(), batches(), **FAST)
        net(IMAGES).square().sum().backward()
        torch.optim.SGD(net.parameters(), lr=1).step()
        trained.set()
        assert sqnr_db(expected, run(job.result().model, x=IMAGES)["output"]) > 25


def test_a_module_that_cannot_be_copied_or_batched_is_still_exported(server, caplog):
    net = module(lambda self, x: self.linear(x.view(7, 4)), linear=nn.Linear(4, 32), lock=threading.Lock())
    with quantd.Client(server) as client:
        result = client.submit(net, A.split(7), **FAST).result()
    assert shapes(result.model) == {"x": [7, 4]}
    assert "exporting before submit returns" in caplog.text
    assert "fixed batch size, which is now 7" in caplog.text


def test_an_export_in_another_process_gives_its_warning_and_its_error(server, caplog):
    with quantd.Client(server) as client:
        fixed = module(lambda self, x: self.linear(x.view(7, 4)), linear=nn.Linear(4, 32))
        assert shapes(client.submit(fixed, A.split(7), **FAST).result().model) == {"x": [7, 4]}
        assert "fixed batch size, which is now 7" in caplog.text
        with pytest.raises(quantd.ExportError, match=r"^Linear does not run on the first batch"):
            client.submit(nn.Linear(3, 2), A).result()


def test_a_script_that_is_killed_leaves_no_copy_of_its_module(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = """import os, quantd, torch
job = quantd.Client().submit(torch.nn.Linear(4, 2), torch.ones(8, 4))
os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script], timeout=PATIENCE).returncode == -signal.SIGKILL
    wait_until(lambda: not list(tmp_path.glob("quantd-*")))


def test_a_loader_with_persistent_workers_is_read_whole_beside_another_pass():
    loader = DataLoader(TensorDataset(A, CLASSES), 8, num_workers=1, persistent_workers=True)
    samples = Samples(loader)
    samples.first()
    for batches in loader, samples:
        assert torch.equal(torch.cat([inputs for inputs, _ in batches]), A)


@pytest.mark.parametrize(
    "forward", [lambda self, x: x * 2 if x.shape[0] > 9 else -x, lambda self, x: -x if x.shape[0] == 1 else x * 2]
)
def test_a_branch_on_the_batch_size_fixes_it(forward):
    exported = quantd.export(module(forward), A)
    assert shapes(exported) == {"x": [70, 4]}
    np.testing.assert_array_equal(run(exported, x=A)["output"], A * 2)


def test_an_export_that_differs_from_the_module_is_refused():
    gains = (2.0**power for power in itertools.count())
    with pytest.raises(quantd.ExportError, match=r"does not compute what the module does.*'output' has other values"):
        quantd.export(module(lambda self, x: x * next(gains)), A)


def test_noise_buffers_and_padding_do_not_count_as_differences():
    noisy = module(lambda self, x: x + torch.randn_like(x))
    assert shapes(quantd.export(noisy, A)) == {"x": ["batch", 4]}

    counting = module(lambda self, x: x * self.calls.add_(1), calls=nn.Buffer(torch.zeros(1)))
    assert shapes(quantd.export(counting, A)) == {"x": ["batch", 4]}
    assert counting.calls == 0

    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)
    padded = module(lambda self, x, mask: self.encoder(x, src_key_padding_mask=mask), encoder=encoder)
    batch = {"x": IMAGES[:4, 0], "mask": (torch.arange(8) > 4).expand(4, 8)}
    assert shapes(quantd.export(padded, batch))["x"] == ["batch", 8, 8]
    assert torch.backends.mha.get_fastpath_enabled()


def test_several_inputs_and_outputs_and_another_dynamic_axis():
    net = module(lambda self, a, b, gain: {"a": (a - b) * gain, "pair": (a.sum(1), None, b)})
    exported = quantd.export(net, [(A, A, 2.0, CLASSES)], dynamic_axes={"a": [1], "b": [-1]})
    a, b = torch.randn(2, 3, 6)
    outputs = run(exported, a=a, b=b, gain=torch.tensor(3.0))
    assert list(outputs) == ["a.output", "pair.0", "pair.2"]
    torch.testing.assert_close(list(outputs.values()), [((a - b) * 3).numpy(), a.sum(1).numpy(), b.numpy()])


def test_failures_name_their_cause_and_restore_the_mode():
    net = nn.Linear(3, 2)
    with pytest.raises(quantd.ExportError, match=r"Linear does not run on the first batch \(input .* \[70, 4\]\)"):
        quantd.export(net, A)
    assert net.training
    with pytest.raises(quantd.ExportError, match=r"cannot export Net: .*data-dependent"):
        quantd.export(module(lambda self, x: x if x.sum() > 0 else -x), A)
    for empty in nn.LazyLinear(2), nn.Linear(4, 2, device="meta"):
        with pytest.raises(quantd.ExportError, match="'weight' has no values yet"):
            quantd.export(empty, A)
    with pytest.raises(quantd.InvalidInputError, match="plan: expected a result's plan or a path"):
        quantd.quantize(net, A, plan={})
    for calib, message in ("random", "exported with a batch"), ([], "no samples"), (["a sentence"], "takes numbers"):
        with pytest.raises(quantd.InvalidInputError, match=message):
            quantd.quantize(net, calib)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("forward", "batch", "names", "style"),
    [
        (lambda self, x: 0, A.numpy().astype(np.float64), ["x"], "positions"),
        (lambda self, x: 0, [A, CLASSES], ["x"], "positions"),
        (lambda self, x: 0, [A, A], ["x"], "positions"),
        (lambda self, x, y: 0, [A, CLASSES], ["x", "y"], "positions"),
        (lambda self, x, mask=None: 0, [A, CLASSES], ["x"], "positions"),
        (lambda self, x, mask=None: 0, [A, TOKENS, CLASSES], ["x", "mask"], "positions"),
        (lambda self, x, lengths=None: 0, [(A, CLASSES)], ["x", "lengths"], "positions"),
        (lambda self, x, targets=None: 0, [TOKENS, TOKENS], ["x"], "positions"),
        (lambda self, x, features=False: 0, [A, A], ["x"], "positions"),
        (lambda self, *xs: 0, [A, A, CLASSES], ["input.0", "input.1"], "positions"),
        (lambda self, pair: 0, [(A, A), CLASSES], ["input.0", "input.1"], "one list"),
        (lambda self, x: 0, {"image": A, "label": CLASSES, "path": ["a"]}, ["image"], "positions"),
        (lambda self, batch: 0, {"image": A, "label": CLASSES}, ["image"], "one dict"),
        (lambda self, data: 0, {"a": A, "b": A}, ["a", "b"], "one dict"),
        (lambda self, a, b=None, labels=None: 0, {"b": A, "a": A, "c": A, "labels": CLASSES}, ["a", "b"], "keywords"),
        (lambda self, a, **rest: 0, {"b": A, "a": A}, ["a", "b"], "keywords"),
    ],
)
def test_a_batch_is_bound_to_the_parameters_of_forward(forward, batch, names, style):
    call = bind(module(forward), batch)
    assert (list(call.inputs), call.style) == (names, style)
    assert call.run(module(forward), list(call.inputs.values())) == 0


@pytest.mark.parametrize("batch", [A, {"a": A}, {"c": A, "d": A}, [(A, A, A)]])
def test_a_batch_that_does_not_fit_forward_is_refused(batch):
    with pytest.raises(quantd.InvalidInputError, match="the module takes 'a', 'b'"):
        bind(module(lambda self, a, b: 0), batch)


def test_a_data_set_in_one_array_is_not_copied_whole():
    huge = np.broadcast_to(np.float32(1), (1 << 30, 4))
    assert bind(nn.Linear(4, 2), huge).inputs["input"].shape == (32, 4)


def test_outputs_are_named_by_their_place():
    assert list(flatten_outputs((A, [A, None, A]))) == ["output.0", "output.1.0", "output.1.2"]


def test_tensors_of_any_kind_become_arrays():
    for tensor in A.bfloat16(), A.half(), A.double(), A.T, A[::2], A.clone().requires_grad_() * 2, A > 0:
        np.testing.assert_array_equal(to_numpy(tensor), tensor.tolist())
