"""Trains a small network on generated images, gives it 2-bit weights, and trains back the accuracy that this costs.

python examples/python/train_quantized.py [OUTPUT.onnx]
"""

import sys

import quantd
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

CLASSES = 10
SIZE = 12


class Network(nn.Module):
    def __init__(self, width: int = 12) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width))
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(0.1), nn.Linear(width * 9, CLASSES))

    def forward(self, images: Tensor) -> Tensor:
        x = functional.max_pool2d(self.stem(images), 2)
        x = functional.relu(x + self.block(x))
        logits: Tensor = self.head(functional.avg_pool2d(x, 2))
        return logits


def generate(patterns: Tensor, count: int) -> TensorDataset:
    """Each image is the pattern of its class, at some contrast, under noise."""
    labels = torch.randint(CLASSES, (count,))
    contrast = 0.5 + torch.rand(count, 1, 1, 1)
    return TensorDataset(contrast * (patterns[labels] + torch.randn(count, 1, SIZE, SIZE)), labels)


def train(model: nn.Module, data: DataLoader[tuple[Tensor, ...]], epochs: int, rate: float) -> None:
    optimizer = torch.optim.Adam(model.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(data))
    model.train()
    for _ in range(epochs):
        for images, labels in data:
            optimizer.zero_grad()
            torch.autograd.backward(functional.cross_entropy(model(images), labels))
            optimizer.step()
            schedule.step()


@torch.no_grad()
def predict(model: nn.Module, images: Tensor) -> Tensor:
    logits: Tensor = model.eval()(images)
    return logits


def sqnr(reference: Tensor, other: Tensor) -> float:
    return 10 * float((reference.square().sum() / (reference - other).square().sum()).log10())


def main(path: str, seed: int = 0) -> dict[str, float]:
    torch.manual_seed(seed)
    patterns = functional.interpolate(torch.randn(CLASSES, 1, 6, 6), SIZE, mode="bilinear") * 0.6
    loader = DataLoader(generate(patterns, 3072), batch_size=64, shuffle=True)
    images, labels = generate(patterns, 2048).tensors

    def accuracy(logits: Tensor) -> float:
        return 100 * float((logits.argmax(1) == labels).float().mean())

    network = Network()
    train(network, loader, epochs=4, rate=1e-2)
    figures = {"top-1 in float": accuracy(predict(network, images))}

    model = quantd.torch.wrap(network, calib=loader, max_samples=1024)
    model.optimize(nbit_weight=2, nbit_input=3, weight_scale="mse")
    figures["top-1 after optimize()"] = accuracy(predict(model, images))

    train(model, loader, epochs=3, rate=3e-3)
    simulated, floats = predict(model, images), predict(model.module, images)
    figures["top-1 after training"] = accuracy(simulated)

    # At 2 bits the float weights are only a means of training, so labels judge the model, not its distance from them.
    model.compile(eval=DataLoader(generate(patterns, 1024), batch_size=64), min_sqnr="off", max_drop=3)
    model.export(path)
    compiled = predict(model, images)
    return figures | {
        "top-1 after compile()": accuracy(compiled),
        "dB, compiled against simulated": sqnr(simulated, compiled),
        "dB, simulated against float": sqnr(floats, simulated),
        "dB, compiled against float": sqnr(floats, compiled),
    }


if __name__ == "__main__":
    for name, figure in main(sys.argv[1] if len(sys.argv) > 1 else "trained.int2.onnx").items():
        print(f"{name:32}{figure:6.1f}")
