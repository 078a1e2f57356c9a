"""Tries the one GPU that it is shown: python -m launch.commands.gpu_probe. It prints the bytes that are then free."""

import sys

import torch

from worker.common.errors import InputError
from worker.training.devices import usable_gpu

if __name__ == "__main__":
    try:
        print(torch.cuda.mem_get_info(usable_gpu())[0])
    except InputError as error:
        sys.exit(str(error))
