name: autodiff-fix
description: Review a pull request for misuse of autodiff in TensorFlow and PyTorch, with one-click fixes
branding:
  icon: git-pull-request
  color: orange

inputs:
  token:
    description: A token that may write to pull requests
    default: ${{ github.token }}
  working-directory:
    description: The folder to analyse
    default: .
  unsafe-fixes:
    description: Offer unsafe fixes as suggestions too
    default: "false"
  verify:
    description: Run each fix and compare its gradients first. This runs the pull request's code
    default: "false"
  python:
    description: For verify, the interpreter that has TensorFlow or PyTorch
    default: python
  fail-on-findings:
    description: Fail the job when a finding touches a changed line
    default: "false"

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.13"
        update-environment: false

    # -I keeps modules of the pull request, such as a pip.py, from being imported.
    - id: install
      shell: bash
      env:
        BASE_PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        venv="$RUNNER_TEMP/autodiff-fix"
        "$BASE_PYTHON" -I -m venv "$venv"
        python="$venv/bin/python"
        [ -e "$python" ] || python="$venv/Scripts/python.exe"
        "$python" -I -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
        echo "python=$python" >> "$GITHUB_OUTPUT"

    - id: suggest
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        TOOL_PYTHON: ${{ steps.install.outputs.python }}
        UNSAFE_FIXES: ${{ inputs.unsafe-fixes }}
        VERIFY: ${{ inputs.verify }}
        VERIFY_PYTHON: ${{ inputs.python }}
        FAIL_ON_FINDINGS: ${{ inputs.fail-on-findings }}
      run: |
        arguments=(suggest)
        if [ "$UNSAFE_FIXES" = true ]; then arguments+=(--unsafe-fixes); fi
        if [ "$VERIFY" = true ]; then arguments+=(--verify --python "$VERIFY_PYTHON"); fi
        status=0
        "$TOOL_PYTHON" -I -m autodiff_fix_cli "${arguments[@]}" || status=$?
        if [ "$status" = 1 ] && [ "$FAIL_ON_FINDINGS" != true ]; then status=0; fi
        exit "$status"
