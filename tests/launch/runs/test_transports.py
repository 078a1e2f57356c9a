"""Which transport a run gets, and what it leaves open."""

import json
import re
import stat
import uuid
from pathlib import Path

import psutil
import pytest
from servers import needs_rpc

from ps.service import Service
from worker.common.errors import InputError
from worker.config.settings import Settings
from worker.run.folder import RunFolder
from worker.run.manifest import Manifest
from worker.training.transports import network_of

WITHOUT_RPC = "import sys; sys.modules['ps.rpc'] = None"


def ports(launcher):
    pids = RunFolder(launcher.run).live_processes().values()
    return [connection for pid in pids for connection in psutil.Process(pid).net_connections("inet")]


def test_a_run_on_rpc_says_who_can_reach_it_and_a_resume_on_zmq_opens_no_port(launcher):
    needs_rpc()
    output = launcher.start(*launcher.paced(), "-a", "PPO", "--rollout-steps", 64, both=True)
    assert output.count("any user of this machine run code as you. --transport zmq closes that.") == 1
    assert (launcher.status()["transport"], bool(ports(launcher))) == ("rpc", True)
    launcher("stop", launcher.run)

    assert "RPC" not in launcher("resume", launcher.run, "--transport", "zmq", both=True)
    folder = RunFolder(launcher.run)
    sockets = folder.sockets(folder.read_run().launch_id)
    assert (launcher.status()["transport"], ports(launcher)) == ("zmq", [])
    assert stat.S_IMODE(sockets.stat().st_mode) == 0o700
    for name in ("chief", "ps-0"):
        launcher.wait_for_restart(name, launcher.signal(name))
        launcher.wait_for_training()
    launcher("stop", launcher.run)
    assert not sockets.exists()


def test_a_torch_without_rpc_gets_zmq_unless_rpc_is_asked_for(launcher):
    (launcher.directory / "sitecustomize.py").write_text(WITHOUT_RPC)
    env = {"PYTHONPATH": str(launcher.directory)}
    assert "rpc cannot be used" in launcher.start("--transport", "rpc", env=env, expect=2)
    assert not launcher.run.exists()
    launcher.start("-ms", 200, "--wait", env=env)
    assert json.loads(launcher("status", launcher.run, "--json"))["transport"] == "zmq"


def test_only_the_rpc_transport_imports_torchs_rpc():
    root = Path(__file__).parents[3]
    sources = [path for package in ("launch", "worker", "ps") for path in (root / package).rglob("*.py")]
    assert [
        path.name
        for path in sources
        if re.search(r"import.*torch\.dist.*uted|torch\.distributed import", path.read_text())
    ] == ["rpc.py"]


@pytest.mark.parametrize(
    ("transport", "where", "expected"),
    [
        ("auto", {}, "rpc"),
        ("auto", {"hosts": ("localhost:4",)}, "rpc"),
        ("auto", {"hosts": ("localhost", "b")}, "zmq"),
        ("auto", {"interface": "eth0"}, "zmq"),
        ("rpc", {"hosts": ("localhost", "b")}, "rpc"),
        ("zmq", {}, "zmq"),
    ],
)
def test_auto_is_rpc_only_on_one_machine(tmp_path, transport, where, expected):
    needs_rpc()
    folder = RunFolder(tmp_path)
    folder.state.mkdir()
    folder.write_keys(["key"] * 4)
    assert stat.S_IMODE(folder.keys.stat().st_mode) == 0o600
    assert network_of(folder, Manifest(Settings(transport=transport), uuid.uuid4().hex, {}, **where)).name == expected


def test_sockets_are_not_put_in_a_folder_that_others_can_enter(tmp_path, monkeypatch):
    folder, open_to_all = RunFolder(tmp_path), tmp_path / "sockets"
    open_to_all.mkdir()
    open_to_all.chmod(0o755)
    monkeypatch.setattr(folder, "sockets", lambda _: open_to_all)
    with pytest.raises(InputError, match="only you can enter"):
        network_of(folder, Manifest(Settings(transport="zmq"), "", {})).serve(Service("ps-0", None), "ps-0")
