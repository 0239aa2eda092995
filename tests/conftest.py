"""No test, and no command that a test starts, uses the real cache directory."""

import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def cuda():
    """Asked in another process, since one that has started CUDA cannot fork."""
    asking = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    if subprocess.run([sys.executable, "-c", asking], capture_output=True).returncode:
        pytest.skip("PyTorch sees no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def shared_cache_dir(tmp_path_factory):
    """For the fixtures that outlive one test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTODIFF_FIX_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def cache_dir(shared_cache_dir, request, tmp_path_factory, monkeypatch):
    """Each test's own, which exists only once something is stored."""
    folder = tmp_path_factory.getbasetemp() / "caches" / str(abs(hash(request.node.nodeid)))
    monkeypatch.setenv("AUTODIFF_FIX_CACHE_DIR", str(folder))
    return folder
