"""Test hosts: namespaces on a bridge of their own, with real sshd and Slurm. They share only the file system.

Each has its own network, process ids, host name and monotonic clock, and dies with the test process.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
from harness import PATIENCE, Launcher, wait_for

PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
_UNSHARE = ["unshare", "--net", "--pid", "--uts", "--mount", "--time", "--fork", "--mount-proc", "--kill-child"]
_SLURM_CONF = """
ClusterName=test
SlurmctldHost={controller}
SlurmUser=root
StateSaveLocation={directory}/slurm
SlurmdSpoolDir={directory}/slurmd-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
NodeName={nodes} CPUs=2 State=UNKNOWN
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def _with_sbin():
    return os.environ | {"PATH": PATH}


def needs(*programs):
    missing = [name for name in ("unshare", "nsenter", "ip", *programs) if not shutil.which(name, path=PATH)]
    if missing:
        problem = f"{', '.join(missing)} not installed"
    elif subprocess.run(
        [*_UNSHARE, "ip", "link", "add", "type", "bridge"], env=_with_sbin(), capture_output=True
    ).returncode:
        problem = "test hosts need root, and a kernel with namespaces and bridges"
    else:
        return
    pytest.skip(problem)


class Host:
    def __init__(self, name, number, directory):
        self.name, self.address = name, f"10.77.0.{number}"
        self._directory = directory
        # Its first process adopts orphans, and ends when the test's end of the pipe closes.
        command = [*_UNSHARE, f"--monotonic={number * 100_000}", "bash", "-c", "echo; cat; :"]
        self._keeper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._keeper.stdout.readline()
        (self._init,) = psutil.Process(self._keeper.pid).children()
        self.pid = self._init.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--pid", "--uts", "--mount", "--time"]
        self.sh(f"hostname {name}; ip link set lo up; mount -t tmpfs tmpfs /run")
        self.sh(f"mount --bind {directory}/hosts /etc/hosts")

    def sh(self, script):
        command = [*self.enter, "sh", "-ec", script]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 2 * PATIENCE}
        result = subprocess.run(command, env=_with_sbin(), **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    def start(self, daemon):
        self.sh(f"setsid -f {daemon} </dev/null >>{self._directory}/{self.name}.log 2>&1")

    def launcher(self, directory):
        return Launcher(directory, [*self.enter, "env", f"--chdir={directory}"])

    def processes(self):
        """The names of those of any run, found independently of its own bookkeeping."""
        words = self.sh("cat /proc/[0-9]*/cmdline 2>/dev/null || :").split("\0")
        return sorted(words[at + 1] for at, word in enumerate(words) if word == "launch.process")

    def listening(self):
        return {line.split()[3] for line in self.sh("ss --no-header --listening --tcp --numeric").splitlines()}

    def power_off(self):
        if self._keeper.returncode is None:
            self._init.send_signal(signal.SIGKILL)
            self._keeper.communicate()


class Cluster:
    """The first host is the one that users log in to."""

    def __init__(self, *names):
        # Not under tmp_path: a socket's path must be short.
        self.directory = Path(tempfile.mkdtemp(prefix="cluster-test-"))
        self.directory.chmod(0o755)
        addresses = [f"10.77.0.{number} {name}" for number, name in enumerate(names, 1)]
        (self.directory / "hosts").write_text("\n".join(["127.0.0.1 localhost", *addresses, ""]))
        self._switch = Host("switch", 99, self.directory)
        self._switch.sh("ip link add name switch type bridge; ip link set dev switch up")
        self.hosts = [Host(name, number, self.directory) for number, name in enumerate(names, 1)]
        for host in self.hosts:
            self._plug_in(host)

    def _plug_in(self, host):
        port = f"to-{host.name}"
        # Only the switch's network is entered, so that the host's process id keeps its meaning.
        cable = f"ip link add name {port} type veth peer name eth0 netns {host.pid}"
        subprocess.run(
            ["nsenter", f"--target={self._switch.pid}", "--net", *cable.split()], env=_with_sbin(), check=True
        )
        self._switch.sh(f"ip link set dev {port} master switch up")
        host.sh(f"ip address add {host.address}/24 dev eth0; ip link set dev eth0 up")

    def cut_off(self, host):
        """Its packets vanish, and neither side is told."""
        self._switch.sh(f"ip link set dev to-{host.name} nomaster")

    def reconnect(self, host):
        self._switch.sh(f"ip link set dev to-{host.name} master switch")

    def start_ssh(self):
        first, *others = self.hosts
        key = self.directory / "key"
        first.sh(f"ssh-keygen -q -t ed25519 -N '' -f {key}")
        client = f"IdentityFile {key}\nUserKnownHostsFile {self.directory}/known_hosts\nLogLevel ERROR\n"
        (self.directory / "ssh_config").write_text(client + "KexAlgorithms curve25519-sha256\n")
        (self.directory / "known_hosts").write_text(f"* {key.with_suffix('.pub').read_text()}")
        server = f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nUsePAM yes\n"
        (self.directory / "sshd_config").write_text(server)
        first.sh(f"mount --bind {self.directory}/ssh_config /etc/ssh/ssh_config")
        for host in others:
            host.sh(f"mkdir /run/sshd; $(command -v sshd) -f {self.directory}/sshd_config")
        wait_for(lambda: all(host.sh("cat /run/sshd.pid 2>/dev/null || :") for host in others), "sshd to listen")

    def start_slurm(self, monkeypatch, more_conf=""):
        first, *nodes = self.hosts
        names = ",".join(node.name for node in nodes)
        conf = self.directory / "slurm.conf"
        conf.write_text(_SLURM_CONF.format(controller=first.name, directory=self.directory, nodes=names) + more_conf)
        monkeypatch.setenv("SLURM_CONF", str(conf))
        key = self.directory / "munge.key"
        first.sh(f"mungekey --keyfile={key}")
        for host in self.hosts:
            files = " ".join(f"--{kind}-file=/run/munge/{kind}" for kind in ("log", "pid", "seed"))
            host.sh(f"mkdir /run/munge; munged --force --key-file={key} {files}")
        first.start("slurmctld -D")
        wait_for(lambda: "0.0.0.0:6817" in first.listening(), "slurmctld")
        for node in nodes:
            node.start("slurmd -D")
        wait_for(
            lambda: first.sh("sinfo --noheader --partition=main --format=%D:%T") == f"{len(nodes)}:idle", "the nodes"
        )

    def close(self):
        for host in (*self.hosts, self._switch):
            host.power_off()
        shutil.rmtree(self.directory)
