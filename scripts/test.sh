#!/usr/bin/env bash
# Sets everything up, then runs ruff, mypy, import-linter and the tests. Arguments go on to pytest.
set -euo pipefail
extras="[test,atari,box2d,dm-control,games,minari,minatar,minigrid,mlflow,mujoco,onnx,pettingzoo,robotics,sweep,video,wandb]"
# EnvPool takes 750 MB, so only the long tests install it. Without it, its tests are skipped.
[[ "$*" != *"-m matrix"* ]] || extras="[envpool,${extras#[}"
source "$(dirname "$0")/setup.sh"

cd "$root"
ruff check .
ruff format --check .
mypy
lint-imports --no-cache
# More than the cores, since many tests wait for other processes.
pytest --numprocesses 3 --dist worksteal "$@"
