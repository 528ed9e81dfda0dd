import pytest
import torch

from ml_engine import device


@pytest.fixture
def old_gpu(monkeypatch):
    """Simulated: the driver finds a GPU, and torch has no code for it."""

    def refuse(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", refuse)
    device.best_device.cache_clear()
    yield
    device.best_device.cache_clear()


def test_a_gpu_that_torch_cannot_use_gives_way_to_the_cpu(old_gpu, caplog):
    assert device.best_device() == torch.device("cpu")
    assert device.device_name() == "CPU (the GPU cannot be used)"
    assert "no kernel image" in caplog.text
