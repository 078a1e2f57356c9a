"""tb: TensorBoard, on loopback. It answers only below a secret path, which no other user can read."""

import contextlib
import logging
import secrets

from tensorboard import program
from tensorboard.plugins.core.core_plugin import CorePluginLoader
from tensorboard.plugins.metrics.metrics_plugin import MetricsPlugin
from tensorboard.plugins.scalar.scalars_plugin import ScalarsPlugin

from worker.common.errors import InputError
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat
from worker.run.secrets import read_secret, write_secret

log = logging.getLogger(__name__)


def run(folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
    logging.getLogger("tensorboard").setLevel(logging.WARNING)
    logging.getLogger("werkzeug").disabled = True  # It would log the path of each request.
    manifest = folder.read_run()
    secret = _secret_of(folder, manifest.launch_id)
    try:
        url = _serve(folder, manifest.settings.tb_port, secret)
    except program.TensorBoardServerException:
        url = _serve(folder, 0, secret)
    log.info("Serving on %s. `launch status` has the whole address.", url)
    heartbeat.publish(url=url, ready=True)
    while not folder.is_over():
        heartbeat.rest()


def _secret_of(folder: RunFolder, launch_id: str) -> str:
    """New with each launch. A restart keeps it, so that an open page goes on working."""
    with contextlib.suppress(InputError, ValueError):
        if (stored := read_secret(folder.tensorboard_secret))["launch_id"] == launch_id:
            return stored["secret"]
    secret = secrets.token_hex(16)
    write_secret(folder.tensorboard_secret, {"launch_id": launch_id, "secret": secret})
    return secret


def _serve(folder: RunFolder, port: int, secret: str) -> str:
    """Returns the address without the secret, which is fit for logs and records."""
    board = program.TensorBoard(plugins=[CorePluginLoader(include_debug_info=True), MetricsPlugin, ScalarsPlugin])
    # The fast loader would be one more process, with a port of its own.
    board.configure(logdir=str(folder.events), host="127.0.0.1", port=port, load_fast="false", path_prefix=f"/{secret}")
    return str(board.launch()).removesuffix(f"{secret}/")
