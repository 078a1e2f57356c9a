"""What a host says of itself before a run starts: python -m launch.backends.profile CALLER_VARIABLE"""

import json
import os
import re
import sys
from importlib.metadata import version

from launch.backends.network import interfaces
from worker.common.errors import InputError
from worker.common.machine import this_network

MARK = "launch-profile:"
"""Tells the answer from whatever a login script prints."""


def versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("launch", "torch", "gymnasium", "numpy")}
    return packages | {"python": sys.version.split()[0]}


def check_versions(host: str, theirs: dict[str, str], ours: dict[str, str]) -> None:
    for name, wanted in ours.items():
        # Another patch release of Python pickles and imports alike.
        parts = 2 if name == "python" else None
        if theirs.get(name, "").split(".")[:parts] != wanted.split(".")[:parts]:
            raise InputError(f"{host} has another Python environment: {name} {theirs.get(name)}, not {wanted}")


if __name__ == "__main__":
    facts = {"versions": versions(), "network": this_network(), "interfaces": interfaces()}
    caller = re.split("[ %]", os.environ.get(sys.argv[1], ""))[0]
    print(MARK + json.dumps(facts | {"caller": caller}))
