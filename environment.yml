# Everything that builds, tests and lints hone for a CPU. `make` installs it in the user's cache.
name: hone
channels: [conda-forge]
dependencies:
  # Toolchain. clang supplies clang-tidy's own headers.
  - gxx_linux-64=14
  - rust=1.96
  - cmake
  - ninja
  - ccache
  - pkg-config
  - clang=22.1
  - clang-tools=22.1
  - buf
  # Libraries
  - libtorch=2.10.0=cpu_mkl*
  - libgrpc=1.78.1
  - libprotobuf=6.33.5
  - libabseil=20260107.1
  - re2
  - prometheus-cpp=1.3.0
  - yaml-cpp=0.8.0
  - spdlog=1.17
  - gtest=1.17
  - gmock=1.17
  - benchmark=1.9
  - cli11=2.7
  - nlohmann_json=3.12
  - simdjson=4
  - libarrow=24
  - libparquet=24
  - libsqlite
  - libcurl
  - openssl
  - cpp-httplib=0.43
  - libhwy=1.4
  # The oracles of the tests, and the Python linters
  - python=3.12
  - grpcurl
  - prometheus_client
  - pytorch=2.10.0=cpu_mkl*
  - transformers=5.17
  - peft=0.18
  - pyarrow=24
  - datasets
  - psutil
  - pytest
  - ruff
  - mypy
  # More oracles, which conda-forge lacks at these versions
  - pip
  - pip:
      - bitsandbytes==0.50.2
      - lion-pytorch==0.2.3
      - trl==1.20.0
