"""Host lists, who runs where, and dry runs for many machines. None of these starts a run."""

import json
import os
import shlex
import subprocess
import sys
import threading
import uuid

import psutil
import pytest
from harness import LAUNCH, plain_settings

from launch.backends import slurm
from launch.backends.modes import backend_for, live_job
from launch.backends.placement import shares
from launch.backends.plan import plan
from launch.backends.profile import check_versions
from launch.backends.remote import script_for, start_on
from launch.backends.signalling import find
from launch.cli.follow import _notes
from launch.runs import configure
from launch.runs.host_checks import check_hosts
from launch.state import presence
from launch.supervision import shutdown
from worker.common.errors import InputError
from worker.common.host_list import host_list
from worker.config.flags import parse_values
from worker.run import heartbeat
from worker.run.folder import RunFolder
from worker.run.manifest import OVERRIDES, Manifest
from worker.run.state import BatchJob, Counter, Home, ProcessFacts

SLURM = backend_for(plain_settings(mode="slurm", auto_requeue=True))


@pytest.mark.parametrize(
    "contents",
    [
        b"a:2\nme@b.lab\n",
        b"\xef\xbb\xbf# the lab\r\n\r\n  a slots=2 max_slots=8 # new\r\nme@b.lab",
        b"a\tSlots = 2\rme@b.lab\r",
        b'"a","2"\n,\nme@b.lab,\n',
        "a\u00a02\nme@b.lab\n".encode(),
        b"a\nme@b.lab\na\n",
        b"# the lab\nHost name;Slots\na;2\nme@b.lab;\n",
        b"hostname\na:2\nme@b.lab\n",
        b"host,slots\na,2\nme@b.lab,\nTotal,2\n",
    ],
)
def test_a_host_file_is_read_however_it_was_saved(tmp_path, contents):
    (tmp_path / "hosts").write_bytes(contents)
    assert host_list(tmp_path / "hosts") == host_list("a:2, me@b.lab") == ("a:2", "me@b.lab")


def test_a_host_may_be_called_total(tmp_path):
    (tmp_path / "hosts").write_text("a,2\ntotal,3\n")
    assert host_list(tmp_path / "hosts") == ("a:2", "total:3")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"a\nb slots=two\n", "line 2: expected HOST"),
        (b"a b\n", "line 1: expected HOST"),
        (b"# none\n", "lists no host"),
        ("a\n".encode("utf-16"), "save it as UTF-8"),
        (b"a:2222", "A port belongs in"),
        (b"".join(b"h%d\n" % number for number in range(257)), "the limit is 256 hosts"),
    ],
)
def test_a_bad_host_file_is_refused(tmp_path, contents, message):
    (tmp_path / "hosts").write_bytes(contents)
    with pytest.raises(InputError, match=message):
        host_list(tmp_path / "hosts")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"hosts": "-oProxyCommand=x"}, "--hosts: expected HOST"),
        ({"hosts": "a;b"}, "--hosts: expected HOST"),
        ({"hosts": "./nowhere"}, "cannot read nowhere"),
        ({"hosts": "a:1,b:2", "num_workers": 4}, "the hosts have 3"),
        ({"hosts": "a", "num_ps": 0}, "Across hosts, use -ps 1"),
        ({"mode": "slurm", "nodes": 2, "num_ps": 0}, "Across hosts, use -ps 1"),
        ({"mode": "slurm", "hosts": "a"}, "--hosts is for ssh"),
        ({"nodes": 2}, "--nodes is for -m slurm"),
        ({"mode": "slurm", "sbatch": "-N 2"}, "Use launch's own --nodes"),
        ({"mode": "slurm", "sbatch": "--quiet"}, "launch must follow the job"),
        ({"mode": "slurm", "sbatch": "time=1"}, "expected options of sbatch"),
        ({"mode": "slurm", "sbatch": "--comment='a\nb'"}, "expected options of sbatch"),
    ],
)
def test_placements_that_cannot_work_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        configure.new_settings(parse_values(flags))


def test_workers_fill_the_slots_and_take_each_hosts_gpus_in_turn(tmp_path):
    assert configure.new_settings(parse_values({"hosts": "a:3,b:2"})).num_workers == 5
    settings = plain_settings(num_workers=7, num_ps=3, gpu=(0, 1), tensorboard=False)
    placed = shares(settings, ["a", "b:2", "localhost:1"])
    assert placed == {
        "localhost": ["monitor", "chief", "ps-2", "w-6", "test"],
        "a": ["ps-0", "w-0", "w-1", "w-2", "w-3"],
        "b": ["ps-1", "w-4", "w-5"],
    }
    gpus = [spec.environment["CUDA_VISIBLE_DEVICES"] for spec in plan(settings, RunFolder(tmp_path), placed["b"])]
    assert gpus == ["", "0", "1"]
    assert shares(settings, ["a", "b:0"])["b"] == ["ps-0", "ps-1", "ps-2"]


@pytest.mark.parametrize(("workers", "notes"), [(1, ["Nothing runs on b, c"]), (3, [])])
def test_hosts_that_get_no_process_are_named(tmp_path, workers, notes):
    run = Manifest(plain_settings(num_workers=workers, num_ps=1), "id", {}, ("a", "b:2", "c"))
    assert [note.partition(":")[0] for note in _notes(run)] == notes


def test_under_slurm_gpu_ids_count_among_those_granted(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,6")
    specs = backend_for(plain_settings(mode="slurm", gpu=(0, 1))).plan(RunFolder(tmp_path), ["monitor", "w-0", "w-1"])
    assert [spec.environment.get("CUDA_VISIBLE_DEVICES") for spec in specs] == [None, "5", "6"]


def test_a_joined_worker_reads_its_own_gpu_remote_and_interface(tmp_path, monkeypatch):
    folder, settings = RunFolder(tmp_path), plain_settings(num_workers=1, gpu=(7,), remotes=("theirs",))
    folder.write_run(Manifest(settings, "id", {}, interface="eth0"))
    (spec,) = plan(settings, folder, ["w-3"], {"gpu": [], "remotes": {"w-3": "mine"}, "interface": "ib0"})
    monkeypatch.setenv(OVERRIDES, spec.environment[OVERRIDES])
    run = folder.read_run()
    assert (run.settings.gpu, run.settings.remotes[3], run.interface) == ((), "mine", "ib0")


def test_a_remote_script_keeps_text_as_text_and_the_hosts_own_session(tmp_path, monkeypatch):
    text = """it's "$(exit 1)" `x` !\n;"""
    monkeypatch.setenv("TOKEN", text)
    monkeypatch.setenv("SSH_AUTH_SOCK", "ours")
    show = "import json, os, sys; print(json.dumps([sys.argv[1], os.environ['TOKEN'], os.environ['SSH_AUTH_SOCK']]))"
    script = script_for([sys.executable, "-c", show, text], backend_for(plain_settings(directory=str(tmp_path))), {})
    output = subprocess.check_output(["/bin/sh"], input=script, env={"SSH_AUTH_SOCK": "theirs"}, text=True)
    assert json.loads(output) == [text, text, "theirs"]


def test_another_environment_is_named():
    ours = {"torch": "2.13.0", "python": "3.11.7"}
    check_versions("a", ours | {"python": "3.11.9"}, ours)
    with pytest.raises(InputError, match=r"b has another Python environment: torch 2\.14\.1, not 2\.13\.0"):
        check_versions("b", ours | {"torch": "2.14.1"}, ours)


def test_dry_runs_need_no_ssh_slurm_or_torch(tmp_path):
    def dry_run(*flags):
        environment = os.environ | {"PATH": "", "PYTHONPROFILEIMPORTTIME": "1"}
        command = [LAUNCH, "-d", "-w", "2", "-ps", "1", "-l", "r", *flags]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
        assert "torch" not in {line.split()[-1] for line in result.stderr.splitlines()}
        return result.stdout

    _, here, on_a, on_b = dry_run("--hosts", "a,b").split("# On ")
    assert "launch.process chief" in here
    assert all(word in on_a for word in ("| ssh ", "-- a /bin/sh", "launch.process ps-0", "launch.process w-0"))
    assert "launch.process w-1" in on_b

    script = dry_run("-m", "slurm", "--nodes", "2", "--sbatch", "-p gpu -c 8").splitlines()
    assert script[0] == "#!/bin/sh"
    assert {"#SBATCH --nodes=2", "#SBATCH -p gpu", "#SBATCH -c 8"} <= set(script)
    assert "#SBATCH --exclusive" not in script
    assert "#SBATCH --no-kill" not in script  # With it, Slurm does not requeue a job whose first node fails.
    assert [shlex.split(line)[0] for line in script if line and not line.startswith("#")] == ["cd", "exec"]
    assert not list(tmp_path.iterdir())


@pytest.fixture
def far_away(tmp_path):
    folder = RunFolder(tmp_path)
    folder.state.mkdir()
    folder.write_run(Manifest(plain_settings(host_timeout=2), uuid.uuid4().hex, {}))
    folder.home.write(Home("other", host="far", lease="first"))
    return folder


def test_a_run_elsewhere_lives_by_its_pulse_and_not_by_clocks_or_process_ids(far_away, monkeypatch):
    far_away.record("chief").write(ProcessFacts(os.getpid(), "other", beats=3))
    os.utime(far_away.record("chief").path, (4e9, 4e9))
    assert not presence.is_live(far_away)
    with monkeypatch.context() as patch:
        patch.setattr(presence, "wait_until", lambda *_, **__: pytest.fail("the silence was already known"))
        assert not presence.is_live(far_away)

    done = threading.Event()

    def beat():
        while not done.wait(0.05):
            far_away.pulse.write(Counter(uuid.uuid4().int))
            os.utime(far_away.pulse.path, (0, 0))

    far_away.pulse.write(Counter(1))
    threading.Thread(target=beat).start()
    try:
        assert presence.is_live(far_away)
    finally:
        done.set()


def test_a_process_that_wakes_in_a_resumed_run_leaves_without_writing(far_away, monkeypatch):
    monkeypatch.setattr(heartbeat, "_SECONDS_BETWEEN_LOOKS_AT_HOME", -1)
    old = heartbeat.Heartbeat(far_away, "ps-0")
    old.publish(address="old")
    far_away.settle_here()
    far_away.record("ps-0").write(ProcessFacts(address="new"))
    with pytest.raises(SystemExit):
        old.publish()
    assert far_away.record("ps-0").read().address == "new"


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a shell script in the place of a program."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def write(program, script):
        (tmp_path / program).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / program).chmod(0o755)

    return write


def test_a_requeue_that_ends_scontrol_itself_has_worked(stand_in, monkeypatch):
    stand_in("scontrol", '[ "$2" = 7 ] && kill $$; echo no such job >&2; exit 1')
    for name, value in {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "a", "ENVIRONMENT": "BATCH"}.items():
        monkeypatch.setenv(name, value)
    SLURM.after_signal("SIGUSR1")
    monkeypatch.setenv("SLURM_JOB_ID", "8")
    with pytest.raises(InputError, match="no such job"):
        SLURM.after_signal("SIGUSR1")


@pytest.mark.parametrize(("gpu", "request_"), [((), "--gres=none"), ((0, 2), "--gres=gpu:3")])
def test_a_job_step_asks_for_its_gpus_and_inherits_no_share_of_the_job(tmp_path, stand_in, monkeypatch, gpu, request_):
    stand_in("srun", 'echo "$@"; export -p')
    sizes = "SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_GPUS", "SLURM_GPUS_PER_TASK"
    for name in (*sizes, "SLURM_JOB_ID"):
        monkeypatch.setenv(name, "2")
    with (tmp_path / "said").open("wb") as output:
        start_on("b", backend_for(plain_settings(mode="slurm", gpu=gpu)), "", output).wait()
    said = (tmp_path / "said").read_text()
    assert request_ in said.split()
    assert [name for name in (*sizes, "SLURM_JOB_ID") if name in said] == ["SLURM_JOB_ID"]


def test_a_refused_job_step_is_reported_as_that(tmp_path, stand_in):
    stand_in("srun", "echo 'srun: a warning'; echo 'srun: error: Unable to create step'; exit 1")
    folder = RunFolder(tmp_path)
    folder.state.mkdir()
    with pytest.raises(InputError, match=r"Slurm starts nothing on b: .*Unable to create step"):
        check_hosts(plain_settings(mode="slurm"), folder, ["b"])


def test_a_job_outlives_a_failed_query_until_slurm_forgets_it(tmp_path, stand_in, monkeypatch):
    monkeypatch.setattr(slurm, "_SECONDS_BETWEEN_QUERIES", -1)
    folder = RunFolder(tmp_path)
    folder.state.mkdir()
    folder.job.write(BatchJob("7", str(folder.job_script)))
    stand_in("squeue", f"echo 'PENDING|Priority||{folder.job_script}'")
    assert str(live_job(folder)) == "Slurm job 7 is PENDING (Priority)"
    stand_in("squeue", "echo slurm_load_jobs error: Socket timed out on send/recv operation >&2; exit 1")
    assert live_job(folder)
    stand_in("squeue", "echo slurm_load_jobs error: Invalid job id specified >&2; exit 1")
    assert not live_job(folder)


def test_a_job_of_which_slurm_says_nothing_is_not_taken_for_dead(command, tmp_path, stand_in, monkeypatch):
    monkeypatch.setattr(slurm, "_answers", {})
    monkeypatch.setattr(shutdown, "_SECONDS_FOR_A_JOB_TO_END", 0)
    folder = RunFolder(tmp_path / "run")
    folder.state.mkdir(parents=True)
    folder.write_run(Manifest(plain_settings(mode="slurm"), uuid.uuid4().hex, {}))
    folder.home.write(Home(vacated=True))
    folder.job.write(BatchJob("7", str(folder.job_script)))
    stand_in("squeue", "echo Socket timed out >&2; exit 1")
    stand_in("scancel", f'echo "$@" >{tmp_path}/cancelled; exit 1')
    assert "job 7 is UNKNOWN (Socket timed out)" in command("resume", folder.path, expect=2)
    assert "holds a live run" in command("-l", folder.path, "--overwrite", expect=2)
    assert "could not be cancelled" in command("stop", folder.path, expect=1)
    assert (tmp_path / "cancelled").read_text() == "7\n"


def test_a_lock_of_another_host_names_no_process_here():
    assert [find(pid) for pid in (-4711, 0, os.getpid())] == [None, None, psutil.Process()]


def test_sbatchs_variables_cannot_take_the_job_out_of_sight(tmp_path, stand_in, monkeypatch):
    stand_in("sbatch", 'echo "$SBATCH_ACCOUNT$SBATCH_OUTPUT$SBATCH_WAIT$SBATCH_ARRAY_INX;cluster"')
    for name in ("ACCOUNT", "OUTPUT", "WAIT", "ARRAY_INX"):
        monkeypatch.setenv(f"SBATCH_{name}", name)
    folder = RunFolder(tmp_path)
    folder.state.mkdir()
    SLURM.submit(folder)
    assert folder.job.read().id == "ACCOUNT"
    monkeypatch.setenv("SBATCH_CLUSTERS", "far")
    with pytest.raises(InputError, match="unset SBATCH_CLUSTERS"):
        SLURM.test_submission("")


def test_a_new_job_is_not_taken_for_an_ended_one_with_its_id(tmp_path, monkeypatch):
    folder, answers = RunFolder(tmp_path), {"sbatch": "2", "squeue": ""}
    folder.job.path.parent.mkdir()
    monkeypatch.setattr(slurm, "_answers", {})
    monkeypatch.setattr(slurm, "_ask", lambda program, *_: answers[program])
    SLURM.submit(folder)
    assert not live_job(folder)
    answers["squeue"] = f"PENDING|None||{folder.job_script}"
    SLURM.submit(folder)
    assert live_job(folder)
