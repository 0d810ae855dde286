import pytest

from launcher.image.cuda import cuda_in_name


@pytest.mark.parametrize(
    ("image", "cuda"),
    [
        ("runpod/pytorch:2.4.0-py3.11-cuda12.4.1-devel-ubuntu22.04", "12.4"),
        ("runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404", "12.8"),
        ("nvidia/cuda:13.0.0-base", "13.0"),
        ("ubuntu:24.04", None),
    ],
)
def test_cuda_from_an_images_name(image, cuda):
    assert cuda_in_name(image) == cuda
