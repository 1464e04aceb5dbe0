"""The wrapper as a module, its stages, and what it refuses."""

import copy
import io
from pathlib import Path

import onnxruntime
import pytest
import quantd
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from wrap_models import sqnr

SAMPLES = torch.randn(64, 8, generator=torch.Generator().manual_seed(0))


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.drop, self.second = nn.Linear(8, 16), nn.Dropout(0.5), nn.Linear(16, 4)
        self.auxiliary = nn.Linear(16, 1)
        self.gain, self.habit = 1.0, ""

    def forward(self, x):
        if self.habit == "twice":
            self.first(x)
        hidden = torch.relu(checkpoint(self.first, x, use_reentrant=True) if self.habit == "saves" else self.first(x))
        y = self.second(self.drop(hidden)) * self.gain
        return (y, self.auxiliary(hidden)) if self.habit == "auxiliary" else y


@pytest.fixture(scope="module")
def shared(server):
    return quantd.torch.wrap(Small().eval(), SAMPLES.split(16), server=server, nbit_weight=5).optimize(nbit_input=6)


@pytest.fixture
def model(shared):
    return copy.deepcopy(shared)


def run_file(path):
    return torch.from_numpy(onnxruntime.InferenceSession(path).run(None, {"x": SAMPLES.numpy()})[0])


def test_it_passes_for_the_module(model):
    plain = Small()
    plain.load_state_dict(model.state_dict())
    nn.Sequential(model).load_state_dict(nn.Sequential(plain).state_dict())
    assert list(dict(model.named_parameters())) == list(dict(plain.named_parameters()))
    assert model.first is model.module.first and not hasattr(model, "third")

    before = model(SAMPLES)
    model.gain = 2.0
    assert model.module.gain == 2 and torch.equal(model(x=SAMPLES), 2 * before)
    assert model.train().training and model.module.training and model.drop.training
    assert not model.eval().training and not model.drop.training
    assert model.to(torch.float64)(SAMPLES.double()).dtype == model.module.first.weight.dtype == torch.float64


def test_a_copy_trains_alone_and_the_module_stays_float(shared, model):
    before = shared(SAMPLES)
    model(SAMPLES).sum().backward()
    torch.optim.SGD(model.parameters(), 0.01).step()
    assert model(SAMPLES).sum() < before.sum()
    assert torch.equal(shared(SAMPLES), before)
    assert torch.equal(shared.module(SAMPLES), Small().eval()(SAMPLES))


def test_gradients_pass_straight_through_but_not_past_the_range(model):
    x = torch.stack([SAMPLES[0] / 2, torch.full((8,), 100.0)]).requires_grad_()
    (rounded,), (exact,) = (torch.autograd.grad(each(x).sum(), x) for each in (model, model.module))
    assert sqnr(exact[0], rounded[0]) > 15
    assert not rounded[1].any()


def test_dropout_keeps_the_mean_of_inference(model):
    largest = SAMPLES[model.first(SAMPLES).amax(1).argmax()].expand(20_000, 8)
    expected = model(largest[:1])[0]
    dropped = model.train()(largest)
    assert dropped.std(0).min() > 0.05
    torch.testing.assert_close(dropped.mean(0), expected, atol=0.02, rtol=0)


def test_code_that_only_training_runs_stays_float(model):
    expected = model(SAMPLES)
    model.habit = "auxiliary"
    assert torch.equal(model(SAMPLES)[0], expected)


@pytest.mark.parametrize(("habit", "cause"), [("twice", "'first' was called more often"), ("saves", "checkpointing")])
def test_a_path_that_cannot_be_rounded_is_refused(model, habit, cause):
    expected = model(SAMPLES)
    model.habit = habit
    with pytest.raises(quantd.torch.PlacementError, match=f"'first/Gemm'.*{cause}"):
        model(SAMPLES.clone().requires_grad_())
    model.habit = ""
    assert torch.equal(model(SAMPLES), expected)


def test_each_stage_exports_what_it_computes(server, model):
    unoptimized = quantd.torch.wrap(model.module, SAMPLES, server=server)
    for stage, wrapper in ("float", unoptimized), ("optimized", model), ("compiled", copy.deepcopy(model).compile()):
        assert wrapper.stage == stage
        wrapper.export("model.onnx")
        torch.testing.assert_close(run_file("model.onnx"), wrapper(SAMPLES))
        assert b"test_wrap" not in Path("model.onnx").read_bytes()
    assert 25 < sqnr(model.module(SAMPLES), unoptimized.compile()(SAMPLES)) < 60


def test_training_resumes_from_the_state_and_the_plan(server, model):
    model.first.weight.data *= 1.2
    torch.save({"state": model.state_dict(), "plan": model.plan.json}, file := io.BytesIO())
    saved = torch.load(io.BytesIO(file.getvalue()))

    resumed = quantd.torch.wrap(Small().eval(), (batch for batch in [SAMPLES * 3]), server=server)
    resumed.load_state_dict(saved["state"])
    resumed.optimize(plan=quantd.Plan(saved["plan"]))

    assert torch.equal(resumed(SAMPLES), model(SAMPLES))
    with pytest.raises(quantd.InvalidInputError, match="read only once"):
        resumed.compile()
    torch.testing.assert_close(resumed.compile(eval=SAMPLES)(SAMPLES), model(SAMPLES))


def test_a_missed_requirement_stops_compiling_but_not_training(server):
    model = quantd.torch.wrap(Small().eval(), SAMPLES, server=server)
    model.optimize(nbit_weight=2, nbit_input=2, calibrate_mode="minmax")
    assert not model.report.verdict.passed
    with pytest.raises(quantd.AccuracyError, match="misses the required 10 dB"):
        model.compile()
    assert model.stage == "optimized" and model(SAMPLES).requires_grad


def test_compiling_notices_that_the_module_has_changed(model):
    model.gain = 2.0
    with pytest.raises(quantd.ExportError, match="does not compute what the module does"):
        model.compile()
    assert model.stage == "optimized"


def test_compiling_never_changes_the_scales(model):
    model.second.bias.data[0] = 1e8
    with pytest.raises(quantd.InvalidInputError, match="bias of layer 'second/Gemm'"):
        model.compile()


def test_a_grid_without_a_place_is_refused_until_its_layer_is_excluded(server):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv1d(8, 8, 1), nn.GLU(dim=1), nn.Conv1d(4, 4, 1))
    samples = SAMPLES.reshape(16, 8, 4)
    model = quantd.torch.wrap(network, samples, server=server, nbit_input=5)
    with pytest.raises(quantd.torch.PlacementError, match=r"'1/Sigmoid'.*only inside 'glu'") as refusal:
        model.optimize()
    assert model.stage == "float"
    simulated = model.optimize(exclude=[refusal.value.layer])(samples)
    assert sqnr(simulated, model.compile()(samples)) > 40


def test_a_refined_plan_is_refused(model):
    with pytest.raises(quantd.InvalidInputError, match='use preset="fast"'):
        model.optimize(preset="default")


def test_an_optimized_wrapper_is_not_quantized_twice(model):
    with pytest.raises(quantd.ExportError, match=r"by its compile\(\)"):
        quantd.export(model, SAMPLES)


def test_distributed_data_parallel_goes_around_the_wrapper(model):
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        with pytest.raises(quantd.InvalidInputError, match="stop sharing their gradients"):
            quantd.torch.wrap(torch.compile(nn.parallel.DistributedDataParallel(Small()), backend="eager"), SAMPLES)
        assert torch.equal(nn.parallel.DistributedDataParallel(model)(SAMPLES), model(SAMPLES))
    finally:
        torch.distributed.destroy_process_group()


def test_a_compiled_submodule_is_rounded_without_being_traced(model):
    expected = model(SAMPLES)
    model.first.compile(backend=lambda *_: pytest.fail("the simulation was compiled"))
    assert torch.equal(model(SAMPLES), expected)


def test_a_compiled_model_never_answers_with_the_examples_values(server):
    class WithDistribution(nn.Linear):
        def forward(self, x):
            mean = super().forward(x)
            return mean, torch.distributions.Normal(mean, 1.0, validate_args=False)

    model = quantd.torch.wrap(WithDistribution(8, 4), SAMPLES, server=server, preset="fast").compile()
    mean, distribution = model(SAMPLES[:3])
    assert mean.shape == (3, 4) and distribution is None
    with pytest.raises(quantd.InvalidInputError, match="does not run on these inputs"):
        model(SAMPLES[:, :7])


def test_pickling_says_what_to_save(model):
    with pytest.raises(TypeError, match=r"save its state_dict\(\)"):
        torch.save(model, io.BytesIO())


def test_bad_arguments_are_refused_before_any_work():
    with pytest.raises(quantd.InvalidInputError, match="real samples"):
        quantd.torch.wrap(Small(), "random")
    with pytest.raises(TypeError, match="did you mean 'nbit_weight'"):
        quantd.torch.wrap(Small(), SAMPLES, nbit_weights=4)
    with pytest.raises(quantd.InvalidInputError, match=r"first\.weight is torch\.bfloat16"):
        quantd.torch.wrap(Small().bfloat16(), SAMPLES).optimize()
