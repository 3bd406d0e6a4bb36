"""Fixtures for every judge's tests."""

import pytest
import torch


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield
