#!/usr/bin/env bash
# Sets everything up, then runs checks.sh. Arguments go on to pytest.
set -euo pipefail
source "$(dirname "$0")/setup-tests.sh"
exec "$root/scripts/checks.sh" "$@"
