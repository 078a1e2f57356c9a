"""The part of benchmark.py that sets TD7's arithmetic against what the cores can multiply."""

from collections.abc import Iterator

from runs import Row
from throughput import gflop_of_a_step, matrix_gflops, throughput

from worker.common.machine import cores


def td7(seconds: float) -> Iterator[Row]:
    """The matrix rate is that of all cores in float32. TD7 uses one of them, and bfloat16 where it can."""
    for env_id, flag in (
        ("HalfCheetah-v5", "--bfloat16"),
        ("HalfCheetah-v5", "--no-bfloat16"),
        ("Humanoid-v5", "--bfloat16"),
    ):
        gflop, peak = gflop_of_a_step(alg="TD7", env_id=env_id, learning_starts=0), cores() * matrix_gflops()
        rate = throughput(f"-a TD7 -e {env_id} {flag} --learning-starts 300", seconds)["steps/s"]
        row = {"flags": f"-e {env_id} {flag}", "GFLOP a step": gflop, "steps/s": rate}
        yield row | {"% of the matrix rate": 100 * gflop * rate / peak, "minutes for 100k": 1e5 / rate / 60}
