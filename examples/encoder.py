"""An encoder: launch -e CartPole-v1 -a A3C -mo encoder:Tanh -w 2"""

from torch import Tensor, nn

from worker.envs.task import Task
from worker.settings import Settings


class Tanh(nn.Module):
    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(task.vector_size, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh())

    def forward(self, image: Tensor, vector: Tensor) -> Tensor:
        return self.layers(vector)
