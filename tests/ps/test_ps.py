"""Parameter servers as real processes, and as shared memory."""

import math
import signal
import socket
from functools import partial

import psutil
import pytest
import torch
from servers import KINDS, Servers

from ps.client import Client
from ps.messages import Follower, Layout, NotLoaded, Progress, Push, Snapshot, Unavailable
from ps.rules import SGD, Adam, Add, RMSprop
from ps.shared_memory import SharedShard
from worker.training.update_rules import LocalOptimiser

SIZE = 103
RULES = [
    (Adam(), torch.optim.Adam),
    (Adam((0.8, 0.9), 1e-3, 0.1), partial(torch.optim.Adam, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1)),
    (Adam(weight_decay=0.1, decoupled=True), partial(torch.optim.AdamW, weight_decay=0.1)),
    (RMSprop(0.9, 1e-3, 0.5, 0.1), partial(torch.optim.RMSprop, alpha=0.9, eps=1e-3, momentum=0.5, weight_decay=0.1)),
    (RMSprop(), torch.optim.RMSprop),
    (SGD(0.9, 0.1), partial(torch.optim.SGD, momentum=0.9, weight_decay=0.1)),
]


@pytest.fixture(scope="module")
def started():
    kinds = {}
    yield lambda kind: kinds.get(kind) or kinds.setdefault(kind, Servers(kind).start("a", "b", "c"))
    for servers in kinds.values():
        servers.close()


@pytest.fixture(params=KINDS)
def servers(request, started):
    return started(request.param)


@pytest.fixture(params=["memory", "rpc a", "rpc abc", "unix a", "curve abc"])
def connect(request, started, tmp_path):
    kind, _, names = request.param.partition(" ")

    def connect(rule=RULES[0][0]):
        layout = Layout({"weights": SIZE}, {"weights": rule}, {"target": Follower("weights", 25)})
        if kind == "memory":
            return Client(SharedShard(tmp_path / "memory", layout), layout)
        return Client(started(kind).transport(names), layout)

    return connect


def loaded(client, weights=None):
    if weights is not None:
        client.load(Snapshot({"weights": weights}, Progress()))
    vectors = {"weights": torch.zeros(SIZE), "target": torch.zeros(SIZE)}
    client.pull(vectors)
    return vectors


def push(gradient, lr=0.1, metrics=None):
    return Push({"weights": gradient}, lr, 10, metrics or {})


@pytest.mark.parametrize(("rule", "make_optimiser"), RULES)
def test_sharded_updates_equal_torch_optim_also_through_a_snapshot(connect, rule, make_optimiser):
    reference = torch.randn(SIZE)
    optimiser, client = make_optimiser([reference], lr=1), connect(rule)
    vectors = loaded(client, reference.clone())
    for update in range(6):
        if update == 3:
            client.load(client.snapshot())
            vectors = loaded(client)
        reference.grad, optimiser.param_groups[0]["lr"] = torch.randn(SIZE), 0.1 / (update + 1)
        progress = client.push(push(reference.grad, 0.1 / (update + 1)), vectors)
        optimiser.step()
        torch.testing.assert_close(vectors["weights"], reference)
    assert (progress.step, progress.updates) == (60, 6)


@pytest.mark.parametrize(("rule", "make_optimiser"), RULES)
def test_a_workers_own_optimiser_equals_torch_optim(rule, make_optimiser):
    reference = torch.randn(SIZE)
    weights, optimiser = reference.clone(), make_optimiser([reference], lr=0.1)
    local = LocalOptimiser(rule, weights)
    for _ in range(4):
        reference.grad = torch.randn(SIZE)
        weights += local.change(reference.grad, 0.1)
        optimiser.step()
    torch.testing.assert_close(weights, reference)


def test_fresh_optimiser_statistics_get_a_fresh_bias_correction(connect):
    client = connect()
    client.load(Snapshot({"weights": torch.zeros(SIZE)}, Progress(step=900, updates=90)))
    vectors = loaded(client)
    assert client.push(push(torch.ones(SIZE), lr=0.1), vectors).step == 910
    torch.testing.assert_close(vectors["weights"], torch.full((SIZE,), -0.1))


def test_the_target_is_copied_on_schedule_and_sent_only_when_it_changed(connect):
    first, second = connect(SGD()), connect(SGD())
    mine, theirs = loaded(first, torch.zeros(SIZE)), loaded(second)
    mine["target"].fill_(77)
    targets = []
    for _ in range(4):
        first.push(push(-torch.ones(SIZE), lr=1), mine)
        targets.append(mine["target"].unique().item())
    assert targets == [77, 77, 3, 3]
    second.push(push(torch.zeros(SIZE)), theirs)
    assert theirs["target"].unique().item() == 4


def test_a_polyak_average_moves_once_per_update(tmp_path):
    layout = Layout({"weights": 1}, {"weights": Add()}, {"target": Follower("weights", rate=0.25)})
    client, vectors = Client(SharedShard(tmp_path / "memory", layout), layout), {"weights": torch.zeros(1)}
    client.load(Snapshot(vectors, Progress()))
    vectors["target"] = torch.ones(1)
    client.pull(vectors)
    change, seen = {"weights": torch.tensor([4.0])}, []
    for push in (Push(change), Push({}, steps=5), Push(None), Push(change)):
        progress = client.push(push, vectors)
        seen.append(vectors["target"].item())
    assert seen == [1, 1, 1, 2.75]
    assert (progress.step, progress.updates, progress.skipped) == (5, 2, 1)


def test_metrics_merge_and_staleness_counts_the_updates_in_between(connect):
    first, second = connect(), connect()
    mine, theirs = loaded(first, torch.zeros(SIZE)), loaded(second)
    first.push(push(torch.ones(SIZE), metrics={"return": (6.0, 2)}), mine)
    second.push(push(torch.ones(SIZE), metrics={"return": (1.0, 1)}), theirs)
    assert {name: tuple(pair) for name, pair in first.report()[1].items()} == {"return": (7, 3), "staleness": (1, 2)}
    assert first.report()[1] == {}


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_gradient_that_is_not_finite_is_counted_and_not_applied(connect, value):
    client = connect()
    vectors = loaded(client, torch.ones(SIZE))
    progress = client.push(push(torch.full((SIZE,), value)), vectors)
    assert (progress.step, progress.skipped) == (0, 1)
    assert vectors["weights"].eq(1).all()
    assert all(vector.isfinite().all() for vector in client.snapshot().vectors.values())


def test_a_gradient_from_before_a_reload_is_refused(connect):
    worker, chief = connect(), connect()
    vectors = loaded(worker, torch.zeros(SIZE))
    chief.load(Snapshot({"weights": torch.ones(SIZE)}, Progress(step=5)))
    with pytest.raises(NotLoaded):
        worker.push(push(torch.ones(SIZE)), vectors)
    assert worker.pull(vectors).step == 5
    assert vectors["weights"].eq(1).all()


def test_a_fault_in_a_shard_is_not_taken_for_an_outage(connect):
    client = connect(SGD())
    vectors = loaded(client, torch.ones(SIZE))
    with pytest.raises(RuntimeError, match="size of tensor"):
        client.push(push(torch.ones(2 * SIZE)), vectors)
    assert client.pull(vectors).updates == 0


def test_too_many_metrics_leave_the_shared_weights_whole(tmp_path):
    layout = Layout({"weights": SIZE}, {"weights": SGD()})
    client = Client(SharedShard(tmp_path / "memory", layout), layout)
    vectors = loaded(client, torch.ones(SIZE))
    with pytest.raises(ValueError, match="2001 metrics do not fit"):
        client.push(Push({}, metrics={f"layer/{index}": (0.5, 1) for index in range(2000)}), vectors)
    assert loaded(client)["weights"].eq(1).all()


def test_a_client_outlives_a_killed_server_and_never_mixes_shards(servers):
    layout = Layout({"weights": SIZE}, {"weights": Adam()})
    client = Client(servers.transport("ab"), layout)
    vectors = loaded(client, torch.ones(SIZE))
    servers.kill("b")
    with pytest.raises(Unavailable):
        client.pull(vectors)
    servers.start("b")
    with pytest.raises(NotLoaded):
        client.pull(vectors)
    loaded(Client(servers.transport("b"), layout), torch.ones(SIZE))
    with pytest.raises(NotLoaded, match="different loads"):
        client.pull(vectors)
    assert loaded(client, torch.full((SIZE,), 2.0))["weights"].eq(2).all()


@pytest.mark.parametrize("kind", ["rpc", "curve"])
def test_a_pending_call_is_watched_by_the_kernel_and_given_up_when_its_server_moves(started, kind):
    servers = started(kind)
    addresses, port = dict(servers.addresses), int(servers.addresses["c"].rpartition(":")[2])

    def move_once_watched():
        for connection in psutil.Process().net_connections():
            if connection.raddr[1:] == (port,):
                with socket.fromfd(connection.fd, connection.family, connection.type) as copy:
                    if copy.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE):
                        addresses["c"] = addresses["a"]

    transport = servers.transport("c", addresses.get, move_once_watched)
    servers.freeze("c")
    try:
        with pytest.raises(Unavailable, match="c has left"):
            transport.call("report", [()])
    finally:
        servers.processes["c"].send_signal(signal.SIGCONT)
    with pytest.raises(Unavailable, match="taken the port of c"):
        transport.call("report", [()])


def test_a_server_answers_only_to_its_own_name_and_only_on_loopback(servers):
    layout = Layout({"weights": SIZE}, {"weights": Adam()})
    with pytest.raises(Unavailable, match="taken the port"):
        Client(servers.transport(["other"], lambda _: servers.addresses["a"]), layout).report()
    connections = psutil.Process(servers.processes["a"].pid).net_connections()
    listening = [c.laddr.ip for c in connections if c.status == psutil.CONN_LISTEN]
    assert listening == ["127.0.0.1"] * {"unix": 0, "rpc": 1, "curve": 2}[servers.kind]


def test_the_answer_to_an_abandoned_call_is_not_taken_for_the_next(servers):
    layout = Layout({"weights": SIZE}, {"weights": SGD()})
    is_impatient = False

    def waiting():
        if is_impatient:
            raise TimeoutError

    client = Client(servers.transport("a", waiting=waiting), layout)
    loaded(client, torch.ones(SIZE))
    servers.freeze("a")
    is_impatient = True
    with pytest.raises(TimeoutError):
        client.report()
    is_impatient = False
    servers.processes["a"].send_signal(signal.SIGCONT)
    assert loaded(client)["weights"].eq(1).all()


@pytest.mark.parametrize(("weights", "servers_", "used"), [(10, 4, 1), (2**16 + 1, 4, 2), (10**7, 4, 4), (10**7, 1, 1)])
def test_a_small_network_is_kept_on_fewer_servers(weights, servers_, used):
    assert Layout({"weights": weights}, {"weights": Add()}).shards(servers_) == used
