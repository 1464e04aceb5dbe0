"""A folder with one float model and its calibration samples, and the command with which each tool quantizes it."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from exports import TRANSFORMERS
from rivals import RIVALS

SWITCHES = ("equalize", "smooth", "adaptive-rounding", "bias-correction", "range-search")
SETTINGS = {
    "default": "",
    "fast": "--preset fast",
    "best": "--preset best",
    "4-bit": "--preset best --max-size 15%",
    "kl": "--preset fast --calibrate-mode kl_divergence",
    "percentile": "--preset fast --calibrate-mode percentile",
    "tuned": "--tune-latency",
    "float16": "--precision float16",
    "float8": "--target tensorrt --dtype-input float8e4m3fn",
    "qnn": "--target qnn",
    "qnn-8": "--target qnn --no-fallback",
    "qnn-16": "--target qnn --no-fallback --nbit-input 16",
    **{f"no-{switch}": f"--no-{switch}" for switch in SWITCHES},
}


def argument_parser(description, models, tools):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quantctl", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--work", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--models", nargs="+", default=models, metavar="MODEL", help="see exports.py")
    quantizers = [tool for tool in (*SETTINGS, *RIVALS) if tool != "floor" or tool in tools]
    parser.add_argument("--tools", nargs="+", choices=quantizers, default=tools)
    return parser


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print_row(*cells)
    print("|---" * len(cells) + "|")


class Workspace:
    def __init__(self, name, samples, arguments):
        os.environ.pop("QUANTD_SERVER", None)  # Its cache would answer.
        self.name = name
        self.quantctl = arguments.quantctl
        self.folder = arguments.work / name
        self.float_model = self.folder / "float.onnx"
        self.samples = self.folder / "calibration"
        shutil.rmtree(self.samples, ignore_errors=True)
        self.samples.mkdir(parents=True)
        for index, sample in enumerate(samples):
            np.savez(self.samples / f"{index:04}.npz", **sample)
        if not self.float_model.exists():
            export = [sys.executable, Path(__file__).with_name("exports.py"), name, self.float_model]
            subprocess.run(export, check=True, stdout=sys.stderr)  # The tables go to stdout.

    def output(self, tool):
        return self.folder / f"{tool}.onnx"

    def command(self, tool):
        if tool in RIVALS:
            script = Path(__file__).with_name("rivals.py")
            kind = ["--transformer"] if self.name in TRANSFORMERS else []
            return [sys.executable, script, tool, self.float_model, self.samples, self.output(tool), *kind]
        files = ["--calib", self.samples, "-o", self.output(tool), "--report", self.folder / f"{tool}.report.json"]
        # The other settings are measured however they turn out.
        requirement = [] if tool in ("default", "qnn", "float8") else ["--min-sqnr", "off"]
        return [self.quantctl, "quantize", self.float_model, *files, *requirement, *SETTINGS[tool].split()]
