"""What a run and `launch eval` say about a policy is true of it."""

import json
import re
from dataclasses import replace

from worker.run.checkpoints import Checkpoint
from worker.run.folder import RunFolder

NOISY_TASK = """
import atexit, ctypes, os, subprocess
import gymnasium as gym

print("imported")
atexit.register(print, "left")

class Cue(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(4)

    def __init__(self):
        os.write(1, b"descriptor\\n")
        ctypes.CDLL(None).puts(b"buffered in C")
        subprocess.run(["echo", "child"])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(4))
        return self.cue, {}

    def step(self, action):
        return self.cue, float(action == self.cue), True, False, {}
"""


def test_a_run_ends_on_its_target_and_eval_reports_it_as_json_whatever_the_task_prints(launcher):
    (launcher.directory / "noisy.py").write_text(NOISY_TASK)
    flags = "-e", "noisy:Cue", "-ps", 0, "-lr", 0.01, "--eval-freq", 500, "--target-score", 1, "--wait"
    assert "reached --target-score 1" in launcher.start(*flags)
    status, folder = launcher.wait_for_end(), RunFolder(launcher.run)
    best = Checkpoint.load(folder.best_checkpoint)
    step = best.snapshot.progress.step
    assert 0 < step == status["step"] == status["checkpoint_step"] == int(launcher.scores()[-1]["step"])
    assert "reached --target-score 1" in launcher("resume", launcher.run, expect=2)

    # As if it had trained on, and forgotten everything.
    best.snapshot.vectors["weights"].zero_()
    fallen = replace(best.snapshot, progress=replace(best.snapshot.progress, step=10**6))
    replace(best, snapshot=fallen).save(folder.checkpoint(10**6))
    result = json.loads(launcher("eval", launcher.run, "--json"))
    assert (result["mean"], result["step"], result["checkpoint"]) == (1, step, str(folder.best_checkpoint))
    assert re.match("The last checkpoint, at step 1,000,000, is far worse", *result["warnings"])
    assert json.loads(launcher("compare", launcher.run, "--json"))["runs"][0]["step"] == 10**6
    assert json.loads(launcher("check", "-e", "noisy:Cue", "--json"))["episodes"]
