from functools import partial

import pytest
import torch

from ttp_lightning.core.hardware import disable_tf32


def get_precisions():
    return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision


def test_disable_tf32_restores_flags_after_error(request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    with disable_tf32(False):
        assert get_precisions() == ("tf32", "tf32")
    with disable_tf32():
        assert get_precisions() == ("ieee", "ieee")
        assert not torch.backends.cudnn.allow_tf32
    with pytest.raises(ZeroDivisionError), disable_tf32():
        raise ZeroDivisionError
    assert get_precisions() == ("tf32", "tf32")
    assert torch.backends.cudnn.allow_tf32
