"""Parameter servers as real processes, on each transport."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import astuple

import pytest

from ps.curve import Keys
from ps.zeromq import ZmqTransport

KINDS = ["rpc", "unix", "curve"]
SERVER = """
import gc, json, sys
gc.disable()  # It would take a sixth of the import.
from ps.service import Service
from ps.shard import Shard
kind, name, folder = sys.argv[1:]
service = Service(name, Shard())
if kind == "rpc":
    from ps.rpc import Server
    server = Server(service)
else:
    from ps.curve import Keys
    from ps.zeromq import Server
    keys = Keys(*json.loads(input())) if kind == "curve" else None
    server = Server(service, "tcp://lo:*" if keys else f"ipc://{folder}/{name}", keys)
print(server.address, flush=True)
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


def needs_rpc():
    return pytest.importorskip("ps.rpc", exc_type=ImportError)


class Servers:
    def __init__(self, kind):
        self.kind, self.keys = kind, Keys.generate() if kind == "curve" else None
        self.processes, self.addresses = {}, {}
        self._rpc = needs_rpc() if kind == "rpc" else None
        self._folder = tempfile.TemporaryDirectory(prefix="sockets-test-")  # A socket's path must be short.

    def start(self, *names):
        for name in names:
            command = [sys.executable, "-c", SERVER, self.kind, name, self._folder.name]
            self.processes[name] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            if self.keys:
                print(json.dumps(astuple(self.keys)), file=self.processes[name].stdin, flush=True)
        for name in names:
            self.addresses[name] = self.processes[name].stdout.readline().strip()
        return self

    def transport(self, names, address_of=None, waiting=lambda: None):
        if self._rpc:
            return self._rpc.RpcTransport(names, address_of or self.addresses.get, waiting)
        return ZmqTransport(names, address_of or self.addresses.get, waiting, self.keys)

    def run_in(self, name, code):
        print(code, file=self.processes[name].stdin, flush=True)
        self.processes[name].stdout.readline()

    def freeze(self, name):
        """Its threads go on answering for a moment after the signal is sent."""
        self.processes[name].send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.processes[name].pid, os.WSTOPPED)

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].communicate()

    def close(self):
        for name in self.processes:
            self.kill(name)
        self._folder.cleanup()
