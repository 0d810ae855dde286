"""Which drivers and which cards can run a job, as far as its image and its installs tell."""

import itertools
import math

from packaging.version import Version

from launcher.image.cuda import GpuNeeds, cuda_in_name, newest_cuda
from launcher.image.inspection import ImageFacts
from launcher.image.installs import torch_after, torch_after_requirements
from launcher.image.shell_steps import steps_of
from launcher.image.torch_builds import torch_in_image
from launcher.project.project import Project
from launcher.project.schema import Config

# From each CUDA on: the least compute capability that builds run on, and the first too new.
_CAPABILITIES = {
    Version("0"): (0, 8.0),
    Version("11.0"): (0, 9.0),
    Version("11.8"): (0, 10.0),
    Version("12.8"): (7.5, math.inf),
}


def gpu_needs(project: Project, settings: Config, image: str, facts: ImageFacts) -> GpuNeeds:
    certain = newest_cuda([settings.pod.min_cuda, facts.cuda])
    if not settings.pod.match_gpu:
        return GpuNeeds(certain)
    name = facts.base or image
    of_image = facts.cuda or cuda_in_name(name)
    held = torch_in_image(name, facts.torch, of_image)
    commands = filter(None, (settings.setup, settings.command))
    steps = (steps_of(command, project.root, settings.env) for command in commands)
    torch = held
    if settings.requirements:
        torch = torch_after_requirements(project.root, settings.requirements, settings.env, held)
    torch = torch_after(itertools.chain.from_iterable(steps), torch)
    if not (cuda := torch.cuda if torch else of_image):
        return GpuNeeds(newest_cuda([certain, of_image]))
    source = f"the image {name.partition('@')[0]}"
    if torch and torch.version:
        what = f"torch {torch.version.major}.{torch.version.minor}"
        source = f"the {what} of {source}" if torch is held else f"the {what} that the job installs"
    least, below = _CAPABILITIES[max(since for since in _CAPABILITIES if since <= Version(cuda))]
    floor = newest_cuda([certain, of_image, cuda])
    return GpuNeeds(floor, least, below, f"{source}, built for CUDA {cuda}")
