"""scripts/claims.py, on a budget too small to learn anything."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent / "scripts" / "claims.py"


@pytest.mark.matrix
def test_q_is_scored_on_every_maze_and_only_vpn_at_every_depth(tmp_path):
    flags = "--steps 1000 --seeds 1 --episodes 2"
    subprocess.run([sys.executable, SCRIPT, *flags.split(), "--folder", tmp_path], check=True)
    tables = (tmp_path / "claims.md").read_text().split("\n\n")
    by_maze, by_depth = ([row.split("|")[1].strip() for row in table.splitlines()[2:]] for table in tables)
    assert by_maze == ["Q", "VPN(1)", "VPN(3)", "VPN(5)"]
    assert by_depth == ["VPN(1)", "VPN(3)", "VPN(5)"]
