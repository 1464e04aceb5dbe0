"""Quantizes timm's pretrained ResNet-50 from a DataLoader.

pip install "./client/python[torch]" timm
python examples/python/resnet50.py PHOTOS
"""

import argparse
from pathlib import Path

import quantd
import timm
import torch
from PIL import Image
from timm.data.config import resolve_data_config
from timm.data.transforms_factory import create_transform
from torch.utils.data import DataLoader, Dataset


class Photos(Dataset[torch.Tensor]):
    """The JPEG and PNG files in a folder, prepared as the model expects."""

    def __init__(self, folder: Path, model: torch.nn.Module) -> None:
        self.paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
        self.prepare = create_transform(**resolve_data_config(model=model))  # type: ignore[no-untyped-call, unused-ignore]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        image: torch.Tensor = self.prepare(Image.open(self.paths[index]).convert("RGB"))
        return image


def main() -> None:
    parser = argparse.ArgumentParser(description="Quantizes ResNet-50 into resnet50.int8.onnx.")
    parser.add_argument("photos", type=Path, help="a folder of JPEG or PNG files")
    parser.add_argument("--samples", type=int, default=128)
    parser.add_argument("--preset", default="default")
    flags = parser.parse_args()

    model = timm.create_model("resnet50.a1_in1k", pretrained=True)
    loader = DataLoader(Photos(flags.photos, model), batch_size=32, num_workers=2)

    result = quantd.quantize(model, calib=loader, max_samples=flags.samples, preset=flags.preset)
    result.save("resnet50.int8.onnx")
    print(result.report)


if __name__ == "__main__":
    main()
