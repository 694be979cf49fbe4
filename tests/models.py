"""Pretrained models from the Hugging Face hub."""

import os
from functools import cache

import pytest


@cache
def _fetch(repository, file):
    """The file's path, or the error that kept it away."""
    hub = pytest.importorskip("huggingface_hub")
    cached = hub.try_to_load_from_cache(repository, file)
    try:
        return cached if isinstance(cached, str) else hub.hf_hub_download(repository, file)
    except Exception as error:  # the hub's network errors share no base class
        return error


def hub_file(repository, file):
    found = _fetch(repository, file)
    if isinstance(found, Exception):
        give_up = pytest.fail if os.environ.get("HWPARITY_REQUIRE_MODELS") else pytest.skip
        give_up(f"{repository} is not cached and cannot be downloaded: {type(found).__name__}: {found}")
    return found


def minilm_path():
    return hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
