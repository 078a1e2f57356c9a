"""Many RL projects have a file of this name. It must not be taken for the package."""

import gymnasium as gym
from tasks import Counter
from torch import nn

gym.register("Own-v0", "worker:Own", max_episode_steps=4)


class Own(Counter):
    pass


class Encoder(nn.Module):
    def __init__(self, task, settings):
        super().__init__()
        self.layer = nn.Linear(task.vector_size, 12)

    def forward(self, image, vector):
        return self.layer(vector).tanh()
