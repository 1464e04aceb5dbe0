"""The optimized module computes what ONNX Runtime makes of the compiled model, and training against it pays."""

import runpy
from pathlib import Path

import pytest
import quantd
import torch
from quantd.torch._expansions import EXPANSIONS
from torch.nn import functional as F
from wrap_models import Answer, Attention, Convolutions, as_if_trained, sqnr, tokens


def assert_match(simulated, compiled, floats):
    """Sample by sample, since one flipped tie spoils a sample, while a misplaced grid spoils them all."""
    assert torch.tensor([sqnr(*pair) for pair in zip(simulated, compiled, strict=True)]).median() > 100
    assert sqnr(floats, simulated) < 60


def take_a_step(model, outputs):
    sum(output.square().mean() for output in outputs).backward()
    assert all(parameter.grad.isfinite().all() and parameter.grad.any() for parameter in model.parameters())
    torch.optim.Adam(model.parameters(), 1e-3).step()


@pytest.mark.parametrize(
    "options",
    [{"nbit_weight": 4, "nbit_input": 4}, {"target": "tensorrt", "fallback": False, "per_channel": False}],
    ids=["4 bits", "tensorrt"],
)
def test_convolutions_match_after_a_step_of_training(server, options):
    torch.manual_seed(0)
    network, images = as_if_trained(Convolutions()), torch.randn(32, 3, 8, 8) * 1.5
    model = quantd.torch.wrap(network, torch.randn(48, 3, 8, 8), server=server).optimize(**options)
    layers = model.plan.to_message().layers
    if "target" not in options:
        integer = {layer.op_type for layer in layers if layer.inputs}
        assert integer >= {"Conv", "Gemm", "Add", "Mul", "Sigmoid", "Concat", "MaxPool", "AveragePool"}
        assert any(layer.output_channel_factors for layer in layers)
    statistics = [buffer.clone() for buffer in model.buffers()]

    take_a_step(model, model.train()(images))

    assert all(map(torch.equal, statistics, model.buffers()))
    simulated, floats = model.eval()(images), network(images)
    for outputs in zip(simulated, model.compile(min_sqnr="off")(images), floats, strict=True):
        assert_match(*outputs)


def test_attention_matches_at_another_length_in_its_own_structure(server):
    torch.manual_seed(0)
    network, batch = Attention(), tokens(16, 11)
    model = quantd.torch.wrap(network, [tokens(16, 6), tokens(16, 8)], server=server)
    model.optimize(nbit_weight=4, nbit_input=5)
    assert sum(len(layer.inputs) == 2 for layer in model.plan.to_message().layers) == 6
    trained = model(**batch)
    take_a_step(model, [trained.logits, trained.extras["pooled"]])

    simulated, floats = model.eval()(**batch), network(**batch)
    assert torch.equal(model(**batch, temperature=2.0).logits, simulated.logits / 2)
    compiled = model.compile()(batch["ids"], mask=batch["mask"], temperature=1.0)

    assert type(compiled) is Answer and compiled.extras["absent"] is None
    assert_match(simulated.logits, compiled.logits, floats.logits)
    assert_match(simulated.extras["pooled"], compiled.extras["pooled"], floats.extras["pooled"])
    with pytest.raises(quantd.InvalidInputError, match=r"made with temperature=1\.0"):
        model(**batch, temperature=2.0)


@pytest.mark.parametrize("case", ["plain", "causal", "bool mask", "float mask", "grouped"])
def test_attention_written_out_is_torchs(case):
    torch.manual_seed(0)
    query, (key, value) = torch.randn(2, 4, 5, 8), torch.randn(2, 2, 2 if case == "grouped" else 4, 7, 8)
    mask = torch.rand(2, 1, 5, 7) > 0.4
    mask[0, 0, 0] = False
    options = {
        "plain": {"scale": 0.7},
        "causal": {"is_causal": True},
        "bool mask": {"attn_mask": mask},
        "float mask": {"attn_mask": torch.randn(mask.shape).masked_fill(~mask, -torch.inf)},
        "grouped": {"enable_gqa": True},
    }[case]
    function = F.scaled_dot_product_attention
    torch.testing.assert_close(
        EXPANSIONS[function](query, key, value, **options), function(query, key, value, **options)
    )


@pytest.mark.parametrize("affine", [(), (torch.tensor([2.0, -1, 0]), torch.tensor([1.0, 0, 3]))])
def test_batch_norm_written_out_is_torchs(affine):
    torch.manual_seed(0)
    arguments = torch.randn(4, 3, 5), torch.randn(3), torch.rand(3), *affine
    torch.testing.assert_close(EXPANSIONS[F.batch_norm](*arguments, eps=0.1), F.batch_norm(*arguments, eps=0.1))


def test_training_wins_back_accuracy(server, monkeypatch):
    monkeypatch.setenv("QUANTD_SERVER", server)
    example = runpy.run_path(Path(__file__).parents[2] / "examples/python/train_quantized.py")

    figures = example["main"]("trained.onnx")

    lost = figures["top-1 in float"] - figures["top-1 after optimize()"]
    assert lost > 3
    assert figures["top-1 after compile()"] - figures["top-1 after optimize()"] > lost / 3
    assert figures["top-1 after compile()"] == pytest.approx(figures["top-1 after training"], abs=0.5)
    assert figures["dB, compiled against simulated"] > figures["dB, compiled against float"] + 25
    assert Path("trained.onnx").stat().st_size > 0
