"""Which GPUs a short name stands for."""

import pytest

from launcher.base.errors import ConfigError
from launcher.providers.gpu_names import GpuType, match_gpus
from tests.support.runpod_stand_in import GPUS

CATALOGUE = [GpuType(gpu["id"], gpu["name"], gpu["memory"]) for gpu in GPUS]


@pytest.mark.parametrize(
    ("wanted", "names"),
    [
        ("a40", ["A40"]),
        ("A6000", ["RTX A6000"]),
        ("a100", ["A100 PCIe", "A100 SXM"]),
        ("A100-SXM", ["A100 SXM"]),
        ("h100 80 GB", ["H100 SXM", "H100 PCIe"]),
        ("rtx4090", ["RTX 4090"]),
        ("RTX_4090", ["RTX 4090"]),
        ("3090", ["RTX 3090"]),
        ("3090ti", ["RTX 3090 Ti"]),
        ("l4", ["L4"]),
        ("6000ada", ["RTX 6000 Ada"]),
        ("nvidia h100 80gb hbm3", ["H100 SXM"]),
    ],
)
def test_gpu_short_names(wanted, names):
    assert [gpu.name for gpu in match_gpus(wanted, CATALOGUE)] == names


@pytest.mark.parametrize("wanted", ["A10", "L40", "rtx", "nvidia", ""])
def test_a_name_never_rents_another_gpu(wanted):
    with pytest.raises(ConfigError, match="No GPU is called"):
        match_gpus(wanted, CATALOGUE)
