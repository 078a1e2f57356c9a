#!/usr/bin/env bash
# Sets everything up, then runs ruff, mypy and the tests. Arguments go on to pytest.
set -euo pipefail
extras="[test,atari,games,sweep]"
source "$(dirname "$0")/setup.sh"

cd "$root"
ruff check .
ruff format --check .
mypy
pytest --numprocesses 2 "$@"
