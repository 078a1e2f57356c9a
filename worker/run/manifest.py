"""run.json: the settings of a run, and what it was started with."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from worker.common.errors import InputError
from worker.common.files import write_atomically
from worker.common.host_list import HOME, read_host
from worker.run.migrations import migrate_settings
from worker.settings import Settings

FORMAT = 2
LOOPBACK = "lo"
OVERRIDES = "LAUNCH_OVERRIDES"
"""An environment variable: JSON of the interface, GPUs and remotes that a process has in place of the run's."""


def check_format(number: Any, source: Path) -> None:
    if number not in range(1, FORMAT + 1):
        raise InputError(
            f"{source} has format {number}, and this version of launch reads up to format {FORMAT}. Upgrade launch."
        )


@dataclass(frozen=True)
class CodeVersion:
    """Of a repository, or of a folder outside any."""

    path: str
    commit: str | None
    uncommitted: list[str]
    """As `git status --short` has them."""
    fingerprint: str
    is_used: bool
    """Whether the run names a module in it."""


@dataclass(frozen=True)
class Manifest:
    settings: Settings
    launch_id: str
    """New with each launch and resume. It marks their tmux session, servers and kill.sh."""
    versions: dict[str, str]
    hosts: tuple[str, ...] = ()
    """Those of --hosts or of Slurm's allocation, with the monitor's own as localhost."""
    interface: str = LOOPBACK
    """The one on which this process answers calls."""
    code: tuple[CodeVersion, ...] = ()
    earlier_code: tuple[CodeVersion, ...] = ()
    """What it was before resumes, oldest first."""
    fast_paths: tuple[str, ...] = ()
    """What the home's processor and compiler offer the run."""
    earlier_settings: dict[str, Any] = field(default_factory=dict)
    """The first values of those that a resume has changed."""

    @property
    def spans_hosts(self) -> bool:
        """Or may come to, by `launch join`."""
        return self.interface != LOOPBACK or any(read_host(host).name != HOME for host in self.hosts)

    def save(self, path: Path) -> None:
        text = json.dumps({"format": FORMAT, **vars(self), "settings": self.settings.to_json()}, indent=2, default=vars)
        write_atomically(path, os.fsencode(text + "\n"))

    @classmethod
    def load(cls, path: Path) -> "Manifest":
        try:
            values = json.loads(path.read_bytes())
            check_format(values["format"], path)
            own = json.loads(os.environ.get(OVERRIDES, "{}"))
            interface = own.pop("interface", values["interface"])
            settings = Settings.from_json(migrate_settings(values["settings"], values["format"]) | own)
            code, earlier = (
                tuple(CodeVersion(**each) for each in values.get(key, ())) for key in ("code", "earlier_code")
            )
            place, fast_paths = (tuple(values["hosts"]), interface), tuple(values.get("fast_paths", ()))
            changed = dict(values.get("earlier_settings", {}))
            return cls(settings, values["launch_id"], values["versions"], *place, code, earlier, fast_paths, changed)
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{path.parent} holds no run") from None
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"cannot read {path}: {error!r}") from None
