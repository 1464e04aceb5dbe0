# What the linters and the tests add to ../environment.yml, in the same folder.
channels:
  - conda-forge
dependencies:
  # Lint
  - clang-tools=22.*
  - clang-22=22.*
  - buf=1.*
  - shellcheck=0.11.*
  - actionlint=1.*
  # What the tests of the cluster and of deploy/ run
  - temporalio-cli=1.7.*
  - seaweedfs=4.18.*
  - prometheus=2.*
  - kustomize=5.*
  - docker-compose=5.*
