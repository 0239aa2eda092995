from collections.abc import Iterator

import pytest

from autodiff_fix.verify.laboratory import Laboratory
from autodiff_fix.verify.options import VerifyOptions


@pytest.fixture(scope="session")
def laboratory() -> Iterator[Laboratory]:
    """Shared, so that each framework is imported once."""
    with Laboratory(VerifyOptions(device="cpu")) as shared:
        yield shared
