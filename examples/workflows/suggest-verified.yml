# The same review, with each fix run and its gradients compared first.
name: autodiff-fix
on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency: autodiff-fix-${{ github.event.pull_request.number }}

jobs:
  suggest:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install tensorflow torch
      - uses: OWNER/autodiff-fix@main
        with:
          verify: true
