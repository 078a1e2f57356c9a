"""Whether a run's processes live, as seen from any machine that shares its folder."""

import contextlib
import logging
from typing import Any

from launch.backends.signalling import wait_until
from worker.run.folder import RunFolder
from worker.run.state import Silence

log = logging.getLogger(__name__)

_SECONDS_OF_QUIET_WAITING = 2.0


def signs_of_life(folder: RunFolder) -> list[Any]:
    """Changes about twice a second while the monitor, the chief or the tester lives. The first is the monitor's."""
    return [folder.pulse.read().count, *(folder.record(name).read().beats for name in ("chief", "test"))]


def is_live(folder: RunFolder) -> bool:
    """At home the kernel knows. Elsewhere it takes a heartbeat, or --host-timeout without one."""
    if folder.is_home():
        return bool(folder.live_processes())

    def look() -> Silence:
        return Silence([vars(folder.home.read()), *signs_of_life(folder)])

    first, home = look(), folder.home.read()
    if home.vacated or first == folder.silence.read():
        return False

    def changes_within(seconds: float) -> bool:
        return wait_until(lambda: look() != first, seconds, pause=0.1)

    timeout = folder.read_run().settings.host_timeout
    if not changes_within(_SECONDS_OF_QUIET_WAITING):
        log.info("The run is silent on %s. Listening for %g s…", home.host, timeout)
    if changes_within(timeout - _SECONDS_OF_QUIET_WAITING):
        return not folder.home.read().vacated
    with contextlib.suppress(OSError):
        folder.silence.write(first)
    return False
