"""Every algorithm in every mode, with real processes. Too slow for the suite: scripts/test.sh -m matrix"""

import json

import pytest
import torch
from cluster import Cluster, needs
from harness import needs_tmux
from PIL import Image
from tiny import TINY

from worker.config.flags import as_arguments
from worker.run.checkpoints import Checkpoint
from worker.run.folder import RunFolder

pytestmark = [pytest.mark.matrix, pytest.mark.parametrize("alg", TINY)]


def train_in_legs(launcher, alg, first, *others):
    """Each leg after the first resumes the run with other flags, and must change its weights."""
    folder, weights = RunFolder(launcher.run), []
    start = [*as_arguments(TINY[alg]), "-l", launcher.run, "--no-tensorboard", *first.split()]
    limit = 300
    for arguments in [start, *(["resume", launcher.run, *flags.split()] for flags in others)]:
        launcher(*arguments, "-ms", limit, "--wait")
        status = launcher.status_by_command()
        assert (status["state"], status["skipped_gradients"]) == ("finished", 0)
        assert not any(process["restarts"] for process in status["processes"])
        assert int(launcher.scores()[-1]["step"]) == status["checkpoint_step"] >= limit
        weights.append(Checkpoint.load(folder.checkpoint(status["checkpoint_step"])).snapshot.vectors["weights"])
        assert len(weights) == 1 or not torch.equal(*weights[-2:])
        limit = status["checkpoint_step"] + 300


@needs_tmux
def test_on_one_machine(launcher, alg):
    train_in_legs(launcher, alg, "-m tmux -w 1 -ps 1", "-m nohup -w 2 -ps 0", "-m child -w 1 -ps 2")
    launcher.wait_for_end()
    assert json.loads(launcher("eval", launcher.run, "--json"))["episodes"] == 2
    launcher("plot", launcher.run)
    Image.open(launcher.directory / "scores.png").verify()
    if alg == "AlphaZero":
        assert "no render mode rgb_array" in launcher("play", launcher.run, "--gif", "play.gif", expect=2)
        assert "needs the game's rules" in launcher("export", launcher.run, expect=2)
    else:
        launcher("play", launcher.run, "--gif", "play.gif")
        Image.open(launcher.directory / "play.gif").verify()
        launcher("export", launcher.run)
        assert torch.export.load(launcher.directory / "policy.pt2").state_dict


def test_on_many_machines(tmp_path, monkeypatch, alg):
    needs("sshd", "ssh", "slurmctld", "slurmd", "sbatch", "munged")
    cluster = Cluster("login", "node")
    try:
        cluster.start_ssh()
        cluster.start_slurm(monkeypatch)
        train_in_legs(cluster.hosts[0].launcher(tmp_path), alg, "-m nohup --hosts node -w 1 -ps 1", "-m slurm")
        assert not any(host.processes() for host in cluster.hosts)
    finally:
        cluster.close()
