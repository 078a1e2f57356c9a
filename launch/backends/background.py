"""The back ends that need no other program."""

from dataclasses import replace

from launch.backends.base import Backend
from launch.backends.plan import ProcessSpec


class Child(Backend):
    """In the caller's session, where a batch system can account for them."""

    trial_mode = "child"


class Nohup(Backend):
    detaches = True

    def adapted(self, spec: ProcessSpec) -> ProcessSpec:
        return replace(spec, argv=("nohup", *spec.argv))
