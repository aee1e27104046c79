name: Manual

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  manual:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install nox
      - run: nox -s docs
      - uses: actions/upload-artifact@v4
        with:
          name: site
          path: build/site
