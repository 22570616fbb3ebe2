"""Selection of the device and of bfloat16, with simulated hardware."""

import pytest
import torch

from cliste_cli.codec.device import choose_device, has_bfloat16
from cliste_cli.errors import InputError

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


@pytest.mark.parametrize("is_available", [False, True])
def test_unusable_gpu_is_skipped_by_auto_and_rejected_by_name(monkeypatch, is_available):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
    assert choose_device("auto") == torch.device("cpu")
    with pytest.raises(InputError, match=r"--device cuda: .*cpu"):
        choose_device("cuda")


@pytest.mark.parametrize("capabilities", [{"avx512_bf16": True}, {"neon": True}])
def test_bfloat16_on_cpu_requires_avx512_bf16(monkeypatch, capabilities):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert has_bfloat16.__wrapped__(torch.device("cpu")) == ("avx512_bf16" in capabilities)
