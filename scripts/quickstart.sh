#!/usr/bin/env bash
# Sets everything up, trains VPN on Collect for a minute, and scores the result. Flags go on to launch.
set -euo pipefail
extras=""
source "$(dirname "$0")/setup.sh"

run=$root/runs/quickstart-$(date +%Y%m%d-%H%M%S)
launch --preset collect-fast --max-time 60 --eval-freq 1e5 --eval-num 250 --eval-branch 3,2,1 --beam 0 -l "$run" --wait "$@"
launch eval "$run" --episodes 1000
printf '\nWatch it play:\n  source %q\n  launch play %q\n' "$venv/bin/activate" "$run"
