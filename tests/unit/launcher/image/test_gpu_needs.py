"""What an image, and what the job installs on it, ask of a driver and a card."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings, strategies

from launcher.image.gpu_needs import gpu_needs
from launcher.image.inspection import ImageFacts, facts_of
from launcher.project.schema import Config, PodSettings
from launcher.providers.gpu_names import capability_of

PLAIN = "python:3.12-slim"
TORCH_24 = "pytorch/pytorch:2.4.0-cuda12.4-cudnn9-runtime"
INDEX = "https://download.pytorch.org/whl"
CARDS = {"P40": 6.1, "T4": 7.5, "H100": 9.0, "5090": 12.0}
ALL, OLD, NEW = "P40 T4 H100 5090", "P40 T4 H100", "T4 H100 5090"


def guess(root, image=PLAIN, facts=None, **job):
    """The driver's floor, and the cards that may be rented."""
    needs = gpu_needs(SimpleNamespace(root=root), Config(**job), image, facts or ImageFacts())
    return needs.cuda, " ".join(name for name, cap in CARDS.items() if needs.allows(cap))


@pytest.mark.parametrize(
    ("image", "variables", "expected"),
    [
        (PLAIN, [], (None, ALL)),
        (TORCH_24, ["PYTORCH_VERSION=2.4.0"], ("12.4", OLD)),
        ("pytorch/pytorch:2.10.0-cuda13.0-cudnn9-devel", [], ("13.0", NEW)),
        ("pytorch/pytorch:1.13.1-cuda11.6-cudnn8-runtime", [], ("11.6", "P40 T4")),
        ("pytorch/pytorch:latest", ["PYTORCH_VERSION=2.2.1"], ("12.1", OLD)),
        ("runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404", [], ("12.8", NEW)),
        ("runpod/pytorch:1.0.2-cu1281-torch260-ubuntu2404", [], ("12.8", OLD)),
        ("runpod/pytorch:1.0.2-cu1300-torch2100-ubuntu2404", [], ("13.0", NEW)),
        ("vastai/pytorch:2.7.1-cu126-cuda-12.9-py312", [], ("12.9", OLD)),
        ("nvidia/cuda:12.4.1-devel-ubuntu22.04", ["CUDA_VERSION=12.4.1"], ("12.4", OLD)),
        ("ghcr.io/me/torch-job:1.0", ["CUDA_VERSION=12.8.1"], ("12.8", NEW)),
        (
            "nvcr.io/nvidia/pytorch:25.01-py3",
            ["CUDA_VERSION=12.8.0", "PYTORCH_VERSION=2.6.0a0+ecf3bae"],
            ("12.8", NEW),
        ),
    ],
)
def test_an_image_is_judged_by_its_variables_and_its_tag(tmp_path, image, variables, expected):
    assert guess(tmp_path, image, facts_of({"Env": variables})) == expected


def test_a_built_image_is_judged_by_its_base(tmp_path):
    facts = ImageFacts(has_agent=True, base=TORCH_24)
    assert guess(tmp_path, "ghcr.io/me/job@sha256:00", facts) == ("12.4", OLD)


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("pip install numpy torchinfo", (None, ALL)),
        ("echo pip install torch # pip install torch", (None, ALL)),
        ("pip install torch", ("13.0", NEW)),
        ("pip install torch<2.5", ("13.0", NEW)),  # the shell takes the rest for a redirection
        ("apt-get update  # first\n/usr/bin/pip3 -q install \\\n 'Torch<2.5' 2>&1", ("12.1", OLD)),
        (["python3.11", "-m", "pip", "install", "torch==2.6.0"], ("12.4", OLD)),
        ("pip install torch==2.7.1", ("12.6", OLD)),
        ("pip install 'torch~=2.10.0'", ("12.8", NEW)),
        ("pip install 'torch>=2.99'", ("13.0", NEW)),
        ("pip install torch==2.7.1+cu128", ("12.8", NEW)),
        ("pip install torch==2.7.1+cpu", (None, ALL)),
        (f"pip install torch --index-url {INDEX}/cu126", ("12.6", OLD)),
        (f"pip install torch -i {INDEX}/cpu", (None, ALL)),
        ("pip install torch -i https://cpu.example/simple", ("13.0", NEW)),
        (f"pip install torch==2.4.0 --extra-index-url={INDEX}/cu118", ("11.8", OLD)),
        (f"pip install torch --extra-index-url {INDEX}/cu118", ("13.0", NEW)),  # that one is newer
        (f"uv pip install torch --extra-index-url {INDEX}/cu118", ("11.8", OLD)),
        ("uv pip install torch --torch-backend=auto", (None, ALL)),
        (f"export PIP_INDEX_URL={INDEX}/cu128; pip install torch", ("12.8", NEW)),
        ("V=2.5.1; bash -ec 'true && pip install torch==$V'", ("12.4", OLD)),
        (f"pip install {INDEX}/cu121/torch-2.1.0%2Bcu121-cp311-linux_x86_64.whl", ("12.1", OLD)),
        ("pip install torch torchvision==0.19.1", ("12.1", OLD)),
        ("pip install lightning", ("13.0", NEW)),
        ("pip install 'transformers[torch]'", ("13.0", NEW)),
        ("pip install --no-deps lightning", (None, ALL)),
        (f"pip install torch -i {INDEX}/cu126 && pip install torch timm", ("12.6", OLD)),
    ],
)
def test_the_torch_that_setup_installs_sets_the_needs(tmp_path, setup, expected):
    assert guess(tmp_path, setup=setup) == expected


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("pip install torch 'torchvision>=0.15' lightning", ("12.4", OLD)),
        ("pip install 'torch>=2.1'", ("12.4", OLD)),
        (f"pip install torch -i {INDEX}/cu128", ("12.4", OLD)),
        ("pip install -U lightning", ("12.4", OLD)),
        ("pip install -qU torch", ("13.0", NEW)),
        ("pip install torch==2.8.0", ("12.8", NEW)),
        ("pip uninstall -y torch && pip install torch", ("13.0", NEW)),
        ("python -m venv v && v/bin/pip install torch", ("13.0", NEW)),
    ],
)
def test_pip_leaves_the_images_torch_if_that_will_do(tmp_path, setup, expected):
    assert guess(tmp_path, TORCH_24, setup=setup) == expected


@pytest.mark.parametrize(
    ("setup", "files", "expected"),
    [
        ("pip install -r absent.txt", {}, (None, ALL)),
        (
            "cd a && pip install -r r.txt",
            {"a/r.txt": "-r b/r.txt\n-r r.txt", "a/b/r.txt": "torch==2.6 \\\r\n --hash=sha256:0"},
            ("12.4", OLD),
        ),
        ("pip install -rr.txt", {"r.txt": f"-i {INDEX}/cu126\ntorch  # any"}, ("12.6", OLD)),
        (
            "pip install -r r.txt",
            {"r.txt": "torch==2.2; sys_platform=='darwin'\ntorch==2.9; sys_platform=='linux'"},
            ("12.8", NEW),
        ),
        ("pip install numpy -c c.txt", {"c.txt": "torch==2.4.0"}, (None, ALL)),
        ("pip install timm -c c.txt", {"c.txt": "torch==2.4.0"}, ("12.1", OLD)),
        ("bash s.sh", {"s.sh": "set -e\nif true; then pip install torch; fi"}, ("13.0", NEW)),
        (
            "pip install -e '.[gpu]'",
            {"pyproject.toml": "[project.optional-dependencies]\ngpu = ['torch<2.7']"},
            ("12.4", OLD),
        ),
        ("uv sync", {"pyproject.toml": "project.dependencies = ['torch']"}, ("13.0", NEW)),
        (
            "(command -v uv || pip install uv) && uv sync --frozen",
            {"uv.lock": "[[package]]\nname = 'torch'\nversion = '2.9.1'"},
            ("12.8", NEW),
        ),
        (
            "pip install . && uv sync",
            {"pyproject.toml": "project = 3", "uv.lock": "["},
            (None, ALL),
        ),
    ],
)
def test_the_files_that_setup_names_are_read(tmp_path, setup, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert guess(tmp_path, setup=setup) == expected


def test_the_command_and_the_jobs_variables_count_too(tmp_path):
    job = {"command": "pip install torch; python t.py", "env": {"PIP_INDEX_URL": f"{INDEX}/cu126"}}
    assert guess(tmp_path, **job) == ("12.6", OLD)


def test_without_matching_only_what_is_declared_counts(tmp_path):
    job = {"setup": "pip install -U torch", "pod": PodSettings(match_gpu=False)}
    assert guess(tmp_path, TORCH_24, **job) == (None, ALL)
    assert guess(tmp_path, TORCH_24, ImageFacts("12.4"), **job) == ("12.4", ALL)


WORDS = (
    "pip install|uv pip install|uv sync|python -m|bash|-c|-r|-e|-i|--index-url=|cd|&&|\n|'|\"|>|.|"
    ".[|\0|$|X=|torch|torch==|torch===x|torch==1|torch==2.1+cu9|torch!=2.*|torchvision==0.0|"
    "torch-9x-linux.whl|'torch;os_name~=\"a\"'|-|--|cpu|#|\\"
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(strategies.lists(strategies.sampled_from(WORDS.split("|")), max_size=8))
def test_no_setup_breaks_the_guess_or_leaves_no_card(tmp_path_factory, words):
    root = tmp_path_factory.getbasetemp() / "no project"
    assert "T4" in guess(root, TORCH_24, setup=" ".join(["pip install", *words]))[1]


@pytest.mark.parametrize(
    ("capability", "names"),
    [
        (12.0, "NVIDIA GeForce RTX 5090, RTX PRO 6000 WS, NVIDIA RTX PRO 4500 Blackwell"),
        (10.0, "NVIDIA B200, NVIDIA B300 SXM6 AC"),
        (9.0, "NVIDIA H100 80GB HBM3, H200 NVL"),
        (8.9, "NVIDIA RTX 5000 Ada Generation, RTX 5880Ada, RTX 4090D, NVIDIA L40S, L4"),
        (8.6, "NVIDIA RTX A5000, NVIDIA A40, RTX 3090 Ti, A10"),
        (8.0, "NVIDIA A100-SXM4-80GB, NVIDIA A30"),
        (7.5, "Q RTX 6000, Tesla T4, RTX 2080 Ti"),
        (7.0, "Tesla V100-SXM2-16GB"),
        (6.1, "Tesla P40, GTX 1080 Ti"),
        (None, "AMD Instinct MI300X OAM"),
    ],
)
def test_a_cards_name_tells_its_compute_capability(capability, names):
    assert {capability_of(name) for name in names.split(", ")} == {capability}


LOCK = '[[package]]\nname = "torch"\nversion = "{}"\n'


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("requirements.txt", "torch>=2", ("12.4", OLD)),
        ("lists/train.txt", "torch==2.8.0", ("12.8", NEW)),
        ("pyproject.toml", 'project.dependencies = ["lightning"]', ("12.4", OLD)),
        ("pyproject.toml", 'project.dependencies = ["torch==2.8.0"]', ("12.8", NEW)),
        ("uv.lock", "", ("12.4", OLD)),
        ("uv.lock", LOCK.format("2.4.0"), ("12.4", OLD)),
        ("uv.lock", LOCK.format("2.8.0"), ("12.8", NEW)),
    ],
)
def test_requirements_replace_only_a_torch_that_will_not_do(tmp_path, file, text, expected):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(text)
    facts = facts_of({"Env": ["PYTORCH_VERSION=2.4.0"]})
    assert guess(tmp_path, TORCH_24, facts, requirements=file) == expected
