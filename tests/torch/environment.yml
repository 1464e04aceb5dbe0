# PyTorch for the CPU alone. Its wheel would bring gigabytes of CUDA libraries.
name: quantd-torch
channels:
  - conda-forge
dependencies:
  - python=3.13.*
  - pytorch-cpu=2.14.*
  - pip
