# Sourced by the other scripts: makes .venv, installs the project with $extras and any $pip_options, and activates it.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${LAUNCH_VENV:-$root/.venv}
python=${PYTHON:-python3}

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "launch needs Python 3.11 or newer. Name one with PYTHON=…" >&2
    exit 2
fi
[ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
export PATH="$venv/bin:$PATH"
echo "Installing into $venv"
# The release that the docs' figures were measured with, unless the environment has a torch already.
pip show --quiet torch 2>/dev/null || pip install --quiet ${pip_options-} torch==2.13.0
pip install --quiet ${pip_options-} --editable "$root$extras"
# Where Python may not write bytecode, every process of every run would otherwise compile the project again.
python -m compileall -q "$root"/{launch,worker,ps}
