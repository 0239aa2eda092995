# Review comments with one-click fixes. Save as .github/workflows/autodiff-fix.yml.
name: autodiff-fix
on: pull_request

permissions:
  contents: read
  pull-requests: write

# Two runs at once could both post a finding.
concurrency: autodiff-fix-${{ github.event.pull_request.number }}

jobs:
  suggest:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          persist-credentials: false
      - uses: OWNER/autodiff-fix@main
