"""Many RL projects have a file of this name. It must not be taken for the package."""

from torch import nn


class Encoder(nn.Module):
    def __init__(self, task, settings):
        super().__init__()
        self.layer = nn.Linear(task.vector_size, 12)

    def forward(self, image, vector):
        return self.layer(vector).tanh()
