"""Mirroring to W&B in its offline mode, and to a local MLflow store."""

import json
import socket

import pytest
from harness import wait_for

import launch


def offline_records(folder):
    from wandb.proto.wandb_internal_pb2 import Record

    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        data, position, pending = path.read_bytes(), 7, b""
        while position + 7 <= len(data):  # LevelDB's log: blocks of 32 kB, and records that may span them.
            if (left := 32768 - position % 32768) < 7:
                position += left
                continue
            size, kind = int.from_bytes(data[position + 4 : position + 6], "little"), data[position + 6]
            pending, position = pending + data[position + 7 : position + 7 + size], position + 7 + size
            if kind in (1, 4):
                yield Record.FromString(pending)
                pending = b""


@pytest.fixture
def stores(launcher, monkeypatch):
    variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    variables |= {f"WANDB_{kind}DIR": str(launcher.directory) for kind in ("", "CACHE_", "CONFIG_", "DATA_")}
    for name, value in (variables | {"MLFLOW_TRACKING_URI": f"sqlite:///{launcher.directory}/mlflow.db"}).items():
        monkeypatch.setenv(name, value)
    return pytest.importorskip("mlflow"), pytest.importorskip("wandb")


def test_both_trackers_get_every_point_once_in_one_run_across_a_resume(launcher, stores):
    launcher.start("-e", "CartPole-v1", "-ms", 1000, "-lr", 0.01, "--track", "wandb", "--track", "mlflow", "--wait")
    launcher("resume", launcher.run, "-ms", 2000, "--wait")
    assert launcher.status()["warnings"] == []

    client = stores[0].MlflowClient()
    (tracked,) = client.search_runs([client.get_experiment_by_name("launch").experiment_id])
    assert (tracked.info.status, tracked.data.params["lr"], tracked.data.tags["resumed.max_step"]) == (
        "FINISHED",
        "0.01",
        "2000",
    )
    records = list(offline_records(launcher.directory))
    assert len({record.run.run_id for record in records if record.HasField("run")}) == 1
    assert ("lr", "0.01") in [(each.key, each.value_json) for record in records for each in record.config.update]
    rows = [
        {"".join(each.nested_key) or each.key: json.loads(each.value_json) for each in record.history.item}
        for record in records
    ]
    for tag in ("train/return", "eval/greedy_score"):
        expected = [(point["step"], point["value"]) for point in launch.open_run(launcher.run).curves(tag)]
        assert len(expected) >= 2
        assert (
            sorted((each.step, each.value) for each in client.get_metric_history(tracked.info.run_id, tag)) == expected
        )
        assert [(row["global_step"], row[tag]) for row in rows if tag in row] == expected


def test_a_tracker_that_never_answers_does_not_hold_training_up(launcher, stores):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {
            "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        }
        launcher.start(*launcher.paced(), "--track", "mlflow", env=env)
        silent.settimeout(100)
        with silent.accept()[0]:
            launcher.wait_for_training()
    assert "mlflow is behind" in wait_for(lambda: launcher.status()["warnings"])[0]
    launcher.wait_for_training()
    assert "mlflow may lack the last points" in launcher("stop", launcher.run, both=True)

    launcher("resume", launcher.run, "-ms", launcher.status()["step"] + 100, "--wait")
    client = stores[0].MlflowClient()
    (tracked,) = client.search_runs([client.get_experiment_by_name("launch").experiment_id])
    assert min(each.step for each in client.get_metric_history(tracked.info.run_id, "eval/greedy_score")) == 0
