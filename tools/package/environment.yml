# What building gradwire needs, for a user without root. docs/install.md has the commands.
name: gradwire
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - sysroot_linux-64 >=2.28
  - cmake >=3.21
  - ninja
  - pkg-config
  - rdma-core
  - openssl >=3
  - jemalloc
  - jansson
  - xxhash
  - libhwloc
  - libmicrohttpd
  - libcurl
  - zlib
  - python >=3.11
  - pip
  - scikit-build-core >=1.0
  - numpy >=1.24
