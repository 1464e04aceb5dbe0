# What builds quantd. `./dev` installs it into .env/.
name: quantd
channels:
  - conda-forge
dependencies:
  # Libraries
  - libgrpc=1.83.*
  - libprotobuf=7.35.*
  - libabseil=20260526.*
  - libonnx=1.22.*
  - onednn=3.13.*=omp_*
  # Only its CPU provider is used, which needs no CUDA library. Without a driver,
  # installers take this build under CONDA_OVERRIDE_CUDA=12.9, as `./dev` sets it.
  - onnxruntime-cpp=1.26.*=*_cuda129
  - prometheus-cpp=1.3.*
  - openssl=3.*
  - libzip=1.*
  - icu=78.*
  - re2=2025.*
  - libjpeg-turbo=3.*
  - libpng=1.6.*
  - nlohmann_json=3.*
  - cli11=2.*
  - libsqlite=3.*
  - aws-sdk-cpp=1.11.*
  - cpp-httplib=0.43.*
  - libseccomp=2.*
  - libhwy=1.*
  - eigen=5.*
  - gtest=1.18.*
  - benchmark=1.9.*
  # Build
  - cxx-compiler=2.*
  - gxx=15.*
  - binutils=2.*
  - cmake=4.*
  - ninja=1.*
  - ccache=4.*
  - patchelf=0.*
  # Python, for the demo, the benchmarks and the end-to-end tests
  - python=3.12.*
  - pip
