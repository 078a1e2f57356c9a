"""A run can be repeated: its seed gives its weights again, and it knows which code it was trained with."""

import json
import subprocess

import pytest
import torch
from harness import in_matrix
from tiny import TINY

from launch.runs.provenance import code_versions, code_warnings, pin_versions
from launch.runs.trust import remember
from worker.common import pinned
from worker.common.pinned import PinnedCode
from worker.config.flags import as_arguments
from worker.run.checkpoints import load_best
from worker.run.manifest import Manifest
from worker.settings import Settings

CASES = [("PPO", 3), *(in_matrix(alg, 1) for alg in TINY)]


@pytest.mark.parametrize(("alg", "workers"), CASES)
def test_one_seed_gives_the_same_weights_twice(launcher, alg, workers):
    vectors = []
    for transport in ("auto", "zmq"):
        launcher.run = launcher.directory / transport
        where = "-l", launcher.run, "-m", "nohup", "--no-tensorboard", "-ps", 1, "--transport", transport
        launcher(*as_arguments(TINY[alg]), *where, "-w", workers, "-ms", 1000, "--wait")
        vectors.append(load_best(launcher.run, last=True)[0].snapshot.vectors)
    torch.testing.assert_close(*vectors, rtol=0, atol=0)


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.check_output(command, text=True).strip()


@pytest.fixture
def repository(tmp_path):
    for name in ("env.py", "helper.py", "README.md"):
        (tmp_path / name).write_text("# first\n")
    git(tmp_path, "init", "--quiet")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "--quiet", "--message", "First")
    return tmp_path


def recorded(directory, **flags):
    settings = Settings(**{"env_id": "env:Task-v0", "directory": str(directory)} | flags)
    remember(settings)
    return Manifest(settings, "", {}, code=code_versions(settings))


def test_only_a_change_of_the_codes_contents_is_warned_about(repository):
    (repository / "helper.py").write_text("# second\n")
    (repository / "new file.py").touch()
    run = recorded(repository)
    (version,) = run.code
    assert (version.commit, version.uncommitted) == (
        git(repository, "rev-parse", "HEAD"),
        [" M helper.py", "?? new file.py"],
    )
    (repository / "README.md").write_text("Other words\n")
    (repository / "results.csv").touch()
    git(repository, "add", ".")
    git(repository, "commit", "--quiet", "--message", "Second")
    assert not list(code_warnings(run))
    built_in = recorded(repository, env_id="CartPole-v1")
    (repository / "helper.py").write_text("# third\n")
    (warning,) = code_warnings(run)
    assert f"at commit {version.commit[:12]}, with uncommitted changes" in warning
    assert (built_in.code[0].commit, list(code_warnings(built_in))) == (git(repository, "rev-parse", "HEAD"), [])


@pytest.mark.parametrize(
    "flags", [{"env_id": "pack.inner:Env"}, {"model": "pack/inner.py:Net"}, {"wrapper": ("pack.inner:Wrap(a='b:c')",)}]
)
def test_code_outside_a_repository_is_watched_too(tmp_path, flags):
    (tmp_path / "pack").mkdir()
    (tmp_path / "pack" / "inner.py").write_text("raise SystemExit\n")
    run = recorded(tmp_path, **flags)
    assert (run.code[0].commit, list(code_warnings(run))) == (None, [])
    (tmp_path / "pack" / "inner.py").write_text("# changed\n")
    assert len(list(code_warnings(run))) == 1


def test_trials_that_name_other_modules_in_one_folder_each_record_their_own(tmp_path, monkeypatch):
    for name in ("env.py", "method.py"):
        (tmp_path / name).write_text("# first\n")
    (code := PinnedCode(tmp_path / "code")).folder.mkdir()
    with monkeypatch.context() as sweep:
        sweep.setattr(pinned, "active", lambda: code)
        pin_versions(code, (plain := recorded(tmp_path, env_id="env.py:Env")).code)
        code.source(tmp_path / "env.py")
        (tmp_path / "env.py").write_text("# edited while the sweep runs\n")
        changed = recorded(tmp_path, env_id="env.py:Env", alg="method.py:Method")
    assert list(code_warnings(plain)) and list(code_warnings(changed))
    (tmp_path / "env.py").write_text("# first\n")
    assert not list(code_warnings(plain)) and not list(code_warnings(changed))


def test_a_resume_and_an_evaluation_warn_of_changed_code(launcher, repository):
    launcher.start(*launcher.paced(), "-ms", 50, "--wait")
    assert "has changed" not in launcher("eval", launcher.run, "--episodes", 1, both=True)
    with (repository / "paced.py").open("a") as file:
        file.write("# changed\n")
    assert "has changed since the run last started" in launcher("eval", launcher.run, "--episodes", 1, both=True)
    assert "has changed since the run last started" in launcher("resume", launcher.run, "-ms", 500, "--wait", both=True)
    stored = json.loads((launcher.run / "run.json").read_text())
    (before,), (now,) = stored["earlier_code"], stored["code"]
    assert (now["commit"], now["uncommitted"]) == (git(repository, "rev-parse", "HEAD"), ["?? paced.py"])
    assert before["fingerprint"] != now["fingerprint"]
    assert stored["earlier_settings"]["max_step"] == 50 and "lr" not in stored["earlier_settings"]
