"""Trains a PyTorch module against the rounding that it will get, and then runs it quantized.

model = quantd.torch.wrap(model, calib=loader).optimize(nbit_weight=4)
train(model)
model.compile().export("model.int4.onnx")
"""

from quantd.torch._errors import PlacementError
from quantd.torch._wrapper import Wrapper, wrap

__all__ = ["PlacementError", "Wrapper", "wrap"]
