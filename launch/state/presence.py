"""Whether a run's processes live, as seen from any machine that shares its folder."""

import contextlib
from typing import Any

from launch.backends.signalling import wait_until
from launch.views.terminal import err
from worker.run.folder import RunFolder

_SECONDS_OF_QUIET_WAITING = 2.0


def signs_of_life(folder: RunFolder) -> list[Any]:
    """Changes about twice a second while the monitor, the chief or the tester lives."""
    return [folder.pulse.read(), *(folder.record(name).read().get("beats") for name in ("chief", "test"))]


def is_live(folder: RunFolder) -> bool:
    """At home the kernel knows. Elsewhere it takes a heartbeat, or --host-timeout without one."""
    if folder.is_home():
        return bool(folder.live_processes())

    def look() -> dict[str, Any]:
        return {"home": folder.home.read(), "signs": signs_of_life(folder)}

    first = look()
    if first["home"].get("vacated") or first == folder.silence.read():
        return False

    def changes_within(seconds: float) -> bool:
        return wait_until(lambda: look() != first, seconds, pause=0.1)

    timeout = folder.read_run().settings.host_timeout
    if not changes_within(_SECONDS_OF_QUIET_WAITING):
        err.print(f"The run is silent on {first['home'].get('host')}. Listening for {timeout:g} s…", style="dim")
    if changes_within(timeout - _SECONDS_OF_QUIET_WAITING):
        return not folder.home.read().get("vacated")
    with contextlib.suppress(OSError):
        folder.silence.write(first)
    return False
