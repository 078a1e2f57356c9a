"""Files in a run that only its owner may read."""

import json
import os
from pathlib import Path
from typing import Any

from worker.common.errors import InputError


def write_secret(path: Path, value: Any) -> None:
    path.unlink(missing_ok=True)
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if os.fstat(file.fileno()).st_mode & 0o077:
            raise InputError(f"--log: the file system of {path.parent} cannot keep the run's keys from other users")
        json.dump(value, file)


def read_secret(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read the run's keys, {path}: {error.strerror}") from None
