#!/usr/bin/env bash
# Trains and sweeps under conda-forge's Python, which is built without some of the system calls that others have.
# It needs micromamba, and borrows the packages of the environment that scripts/test.sh has set up.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=${LAUNCH_VENV:-$root/.venv}/bin/python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
micromamba create --quiet --yes --prefix "$work/conda" --channel conda-forge "python=$version"
PYTHONPATH=$root:$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
export PYTHONPATH

launch() { timeout 300 "$work/conda/bin/python" -P -m launch "$@"; }
short=(-e CartPole-v1 -a A3C -w 1 -ps 1 -ms 1000 --eval-num 2 --no-tensorboard -m nohup --wait)
launch "${short[@]}" -l "$work/run" | grep "The run finished"
launch sweep "${short[@]}" --grid seed=1 --trial-cpus 0 -l "$work/sweep" | grep "The sweep finished"
