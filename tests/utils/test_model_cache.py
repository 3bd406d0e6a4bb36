"""LRU eviction and the memory budget of the model cache."""

import logging
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH
from vchub import VchubError, convert
from vchub.utils.model_cache import BUDGET_VARIABLE, MODEL_CACHE, ModelCache, cache_model

MODEL_BYTES = 1_002_000


def load_model():
    return torch.nn.Linear(500, 500)


def test_least_recently_used_model_is_evicted_and_freed(monkeypatch):
    monkeypatch.setenv(BUDGET_VARIABLE, "0.0025")
    cache = ModelCache()
    loaded_keys = []

    def use_model(key):
        def load():
            loaded_keys.append(key)
            return load_model()

        return weakref.ref(cache.get_or_load(key, load))

    first_reference = use_model("a")
    second_reference = use_model("b")
    for key in "aca":
        use_model(key)
    assert first_reference() is not None
    assert second_reference() is None
    use_model("b")
    assert loaded_keys == ["a", "b", "c", "b"]


def test_entry_limit_evicts_and_size_includes_growth():
    cache = ModelCache(max_entries=2)
    for key in "abc":
        cache.get_or_load(key, lambda: {"weights": np.zeros(100, np.uint8)}, lambda model: 5)
    assert [key for key in "abc" if key in cache] == ["b", "c"]
    assert cache.size_bytes == 210


def test_auxiliary_model_does_not_displace_the_latest_model():
    cache = ModelCache(budget_bytes=1)
    cache.get_or_load("system", load_model)
    cache.get_or_load("encoder", load_model, is_auxiliary=True)
    assert cache.size_bytes == 2 * MODEL_BYTES
    cache.evict_to_budget()
    assert "system" in cache
    assert "encoder" not in cache
    assert cache.is_over_budget()


def test_concurrent_callers_share_one_load():
    cache = ModelCache()
    barrier = threading.Barrier(4)

    def get_model(_):
        barrier.wait()
        return cache.get_or_load("key", load_model)

    with ThreadPoolExecutor(4) as executor:
        assert len(set(executor.map(get_model, range(4)))) == 1


def test_decorated_loader_is_cached_by_its_arguments():
    load_zeros = cache_model(np.zeros)
    assert load_zeros(3) is load_zeros(3)
    assert len(load_zeros(4)) == 4


def test_evicted_system_is_reloaded_with_the_same_output(monkeypatch, caplog):
    def convert_with(system):
        return convert(SOURCE_PATH, voice=REFERENCE_PATH, system=system, ranges="0-2").samples

    monkeypatch.setenv(BUDGET_VARIABLE, "0.01")
    expected = convert_with("vec-tok-vc-plus")
    convert_with("knn-vc")
    with caplog.at_level(logging.INFO, "vchub.utils.model_cache"):
        convert_with("knn-vc")
        assert "Loaded Engine" not in caplog.text
        actual = convert_with("vec-tok-vc-plus")
        assert "Loaded Engine" in caplog.text
    assert np.array_equal(actual, expected)


def test_invalid_budget_is_rejected(monkeypatch):
    with pytest.raises(VchubError, match="a number of GB"):
        MODEL_CACHE.set_budget_gb(-1)
    monkeypatch.setenv(BUDGET_VARIABLE, "lots")
    with pytest.raises(VchubError, match="a number of GB"):
        convert(SOURCE_PATH, system="source")
