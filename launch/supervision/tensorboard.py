"""tb: TensorBoard, on loopback."""

import logging

from tensorboard import program
from tensorboard.plugins.core.core_plugin import CorePluginLoader
from tensorboard.plugins.metrics.metrics_plugin import MetricsPlugin
from tensorboard.plugins.scalar.scalars_plugin import ScalarsPlugin

from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat

log = logging.getLogger(__name__)


def run(folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
    logging.getLogger("tensorboard").setLevel(logging.WARNING)
    try:
        url = _serve(folder, folder.read_run().settings.tb_port)
    except program.TensorBoardServerException:
        url = _serve(folder, 0)
    log.info("Serving on %s", url)
    heartbeat.publish(url=url, ready=True)
    while not folder.is_over():
        heartbeat.rest()


def _serve(folder: RunFolder, port: int) -> str:
    board = program.TensorBoard(plugins=[CorePluginLoader(include_debug_info=True), MetricsPlugin, ScalarsPlugin])
    # The fast loader would be one more process, with a port of its own.
    board.configure(logdir=str(folder.events), host="127.0.0.1", port=port, load_fast="false")
    return str(board.launch())
