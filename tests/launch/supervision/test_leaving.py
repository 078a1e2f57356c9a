"""How processes leave, and what is done about those that they leave behind."""

import signal

import pytest

from launch import process


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_worker_unwinds_and_so_saves_its_state_after_any_request_to_leave(monkeypatch, number):
    handlers = {}
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    monkeypatch.setattr(signal, "getsignal", handlers.get)
    monkeypatch.setattr("worker.envs.batch.close_all", lambda: None)
    with pytest.raises(SystemExit), process._leaving_tidily():
        handlers[number]()
    assert handlers[number] == signal.SIG_IGN
