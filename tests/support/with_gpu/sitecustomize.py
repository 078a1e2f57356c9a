"""With this folder and its parent on PYTHONPATH, a process that is shown a GPU gets the simulated one."""

import os
import sys


def plug_in():
    if os.environ.get("CUDA_VISIBLE_DEVICES"):
        import simulated_gpu

        simulated_gpu.plug_in_if_visible()


def plug_in_as_the_role_starts(event, arguments):
    """A forked process learns of its GPU only after Python has started."""
    if event == "os.putenv" and arguments[0] == b"LAUNCH_OWNER":
        plug_in()


if {"launch.commands.gpu_probe", "launch.commands.probe", "eval"} & set(sys.orig_argv):
    plug_in()
sys.addaudithook(plug_in_as_the_role_starts)
