# The oldest Python and PyTorch that the package takes.
name: quantd-torch-oldest
channels:
  - conda-forge
dependencies:
  - python=3.11.*
  - pytorch-cpu=2.10.*
  - numpy=1.26.*
  - pip
