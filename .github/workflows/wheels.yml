name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    runs-on: ubuntu-latest # Zig compiles for every platform
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install nox
      - run: nox -s bare wheels
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: dist/*.whl
