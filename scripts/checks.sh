#!/usr/bin/env bash
# Runs ruff, import-linter, the manual's build, mypy and the tests in the active environment. Arguments go on to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
ruff check .
ruff format --check .
lint-imports --no-cache

# The manual's build, which fails on a broken link, and mypy use one core. So the tests run beside them.
report=$(mktemp)
trap 'rm "$report"' EXIT
{ mkdocs build && mypy; } >"$report" 2>&1 &
status=0
# More than the cores, since many tests wait for other processes.
pytest --numprocesses 3 --dist worksteal "$@" || status=$?
wait $! || status=$?
cat "$report"
exit $status
