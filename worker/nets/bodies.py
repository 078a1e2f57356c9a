"""The layers that --model names, which turn an image and a vector into a state."""

import math

import torch
from torch import Tensor, nn

from worker.common.conversion import parse_as
from worker.common.imports import import_object
from worker.common.literals import call
from worker.envs.task import Task
from worker.nets.geometry import convolutions
from worker.nets.layers import ACTIVATIONS, dense_stack, features, he, initialised
from worker.settings import NetworkConfig, Settings

DEFAULT_WIDTHS = (128, 128)


class MLP(nn.Module):
    def __init__(self, task: Task, config: NetworkConfig) -> None:
        super().__init__()
        inputs = math.prod(task.image_shape) + task.vector_size
        self.layers = dense_stack(inputs, config.h_dim or DEFAULT_WIDTHS, config.activation)

    def forward(self, image: Tensor, vector: Tensor) -> Tensor:
        return self.layers(torch.cat([image.flatten(1), vector], 1))


class CNN(nn.Module):
    """Convolutions, then each number of the vector as one more constant plane, then any dense layers."""

    def __init__(self, task: Task, config: NetworkConfig) -> None:
        super().__init__()
        self.convolutions = nn.Sequential()
        channels, height, width = task.image_shape
        for filters, kernel, stride, (left, right, top, bottom), _ in convolutions(config, height, width):
            if (left, top) != (right, bottom):
                self.convolutions.append(nn.ZeroPad2d((0, right - left, 0, bottom - top)))
            self.convolutions.append(initialised(nn.Conv2d(channels, filters, kernel, stride, (top, left)), he))
            self.convolutions.append(ACTIVATIONS[config.activation]())
            channels = filters
        planes = self.convolutions(torch.zeros(1, *task.image_shape))
        self.dense = dense_stack(planes.numel() + task.vector_size, config.h_dim, config.activation)

    def forward(self, image: Tensor, vector: Tensor) -> Tensor:
        planes = self.convolutions(image.contiguous(memory_format=torch.channels_last))
        if self.dense:
            return self.dense(torch.cat([features(planes), vector], 1))
        constants = vector[:, None, None].expand(-1, *planes.shape[2:], -1)
        return torch.cat([planes.movedim(1, -1), constants], -1).movedim(-1, 1)


class Unchanged(nn.Module):
    def forward(self, image: Tensor, vector: Tensor) -> Tensor:
        return torch.cat([image.flatten(1), vector], 1)


def build_body(task: Task, settings: Settings) -> nn.Module:
    if settings.model == "MAP":
        return Unchanged()
    if ":" in settings.model:
        path, arguments, keywords = parse_as("--model", call, settings.model)
        return import_object(path, settings.directory)(task, settings, *arguments, **keywords)
    return CNN(task, settings) if task.has_image and settings.model != "MLP" else MLP(task, settings)
