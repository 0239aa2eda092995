import os
import re
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from autodiff_fix_cli.bot import api
from bot.jobs import Job
from bot.repositories import Origin
from bot.standin_github import GitHub
from bot.standin_gitlab import GitLab
from pipeline.scripted import Script


@pytest.fixture(autouse=True)
def outside_any_job(monkeypatch):
    """These tests run in CI jobs too, whose real host they must never reach."""
    for name in list(os.environ):
        if re.fullmatch(r"(GITHUB|GITLAB|CI|GIT)_.*|.*_PROXY", name, re.IGNORECASE):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the bot would have slept. Its clock stands at 1000."""
    seconds = []
    monkeypatch.setattr(api, "time", SimpleNamespace(sleep=seconds.append, time=lambda: 1000.0))
    return seconds


@pytest.fixture
def script(monkeypatch):
    return Script(monkeypatch)


@pytest.fixture
def job_on(tmp_path):
    with ExitStack() as servers:

        def start(host, base, head):
            origin = Origin(tmp_path / "origin", base, head)
            return Job(servers.enter_context(host(origin)), tmp_path)

        yield start


@pytest.fixture
def github(job_on):
    return lambda base, head: job_on(GitHub, base, head)


@pytest.fixture
def gitlab(job_on):
    return lambda base, head: job_on(GitLab, base, head)


@pytest.fixture(params=[GitHub, GitLab])
def either(request, job_on):
    return lambda base, head: job_on(request.param, base, head)
