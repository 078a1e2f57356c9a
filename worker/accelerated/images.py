"""An image's bytes are scaled, normalised and reordered in one pass."""

import torch
from torch import Tensor

from worker.accelerated.kernels import pixels
from worker.nets.preprocessing import Preprocessing
from worker.rollouts import Observation


class FastPreprocessing(Preprocessing):
    def forward(self, observation: Observation, precision: torch.dtype = torch.float32) -> list[Tensor]:
        if not pixels.can_take(observation.image):
            return super().forward(observation, precision)
        of_image, of_vector = self.each or (None, None)
        image, vector = pixels.converted(observation.image, self.image_scale, of_image, precision), observation.vector
        return [image, of_vector(self.without_mask(vector)) if of_vector else self.without_mask(vector)]
