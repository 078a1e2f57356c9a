"""Which transport a run gets, and what it leaves open."""

import json
import re
import stat
import uuid
from pathlib import Path

import psutil
import pytest
from harness import Launcher, needs_namespaces
from servers import needs_rpc

from ps import network_namespace
from ps.service import Service
from worker.common.errors import InputError
from worker.run.folder import RunFolder
from worker.run.manifest import Manifest
from worker.settings import Settings
from worker.training.transports import network_of

_FORBID = 'echo 0 >/proc/sys/user/max_net_namespaces && exec "$@"'  # The limit holds only in this user namespace.
WITHOUT_NAMESPACES = ["unshare", "--map-root-user", "sh", "-c", _FORBID, "-"]
WITHOUT_RPC = "import sys; sys.modules['ps.rpc'] = None"


def ports(launcher):
    pids = RunFolder(launcher.run).live_processes().values()
    return [connection for pid in pids for connection in psutil.Process(pid).net_connections("inet")]


@needs_namespaces
def test_where_namespaces_are_forbidden_a_run_gets_zmq_and_says_so(launcher):
    launcher = Launcher(launcher.directory, WITHOUT_NAMESPACES)
    assert "forbids a network namespace" in launcher.start("--transport", "rpc", expect=2)
    launcher.start(*launcher.paced(), "-a", "PPO", "--rollout-steps", 64)
    assert "over zmq" in launcher("status", launcher.run, env={"COLUMNS": "200"})
    assert "RPC cannot be private here" in "".join(map(launcher.log, ("chief", "ps-0", "w-0")))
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


@needs_namespaces
@pytest.mark.parametrize(
    ("flags", "where", "expected"),
    [
        ({}, {}, "rpc"),
        ({}, {"hosts": ("localhost:4",)}, "rpc"),
        ({}, {"hosts": ("localhost", "b")}, "zmq"),
        ({}, {"interface": "eth0"}, "zmq"),
        ({"insecure_rpc": True}, {"hosts": ("localhost", "b")}, "rpc"),
        ({"insecure_rpc": True, "transport": "zmq"}, {"hosts": ("localhost", "b")}, "zmq"),
        ({"transport": "zmq"}, {}, "zmq"),
    ],
)
def test_auto_is_rpc_only_on_one_machine(tmp_path, monkeypatch, flags, where, expected):
    # Only a process with a single thread can enter the namespace, and this one's RPC must stay outside.
    monkeypatch.setattr(network_namespace, "gain_access", lambda _: None)
    monkeypatch.setattr(needs_rpc(), "listen_on", lambda *_: None)
    folder = RunFolder(tmp_path)
    folder.state.mkdir()
    folder.write_keys(["key"] * 4)
    assert stat.S_IMODE(folder.keys.stat().st_mode) == 0o600
    assert network_of(folder, Manifest(Settings(**flags), uuid.uuid4().hex, {}, **where)).name == expected


def test_sockets_are_not_put_in_a_folder_that_others_can_enter(tmp_path, monkeypatch):
    folder, open_to_all = RunFolder(tmp_path), tmp_path / "sockets"
    open_to_all.mkdir()
    open_to_all.chmod(0o755)
    monkeypatch.setattr(folder, "sockets", lambda _: open_to_all)
    with pytest.raises(InputError, match="only you can enter"):
        network_of(folder, Manifest(Settings(transport="zmq"), "", {})).serve(Service("ps-0", None), "ps-0")
