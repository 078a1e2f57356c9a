"""The back ends that need no other program."""

from dataclasses import replace

from launch.backends.base import Backend
from launch.backends.plan import ProcessSpec
from launch.backends.spawn import spawn


class Child(Backend):
    """In the caller's session, where a batch system can account for them."""

    trial_mode = "child"


class Nohup(Backend):
    def adapted(self, spec: ProcessSpec) -> ProcessSpec:
        return replace(spec, argv=("nohup", *spec.argv))

    def start(self, spec: ProcessSpec) -> int:
        return spawn(spec, new_session=True)
