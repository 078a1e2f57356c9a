"""Quantities that follow the run's progress, and so continue where they were after a resume."""

import math

from worker.settings import Settings

_EPOCHS_OF_A_RUN = 20
_COOLDOWN_SHARE = 0.25


def fraction_done(settings: Settings, step: int, seconds: float) -> float:
    """Of --max-step or --max-time, whichever is nearer. It is 0 in a run with neither."""
    limits = ((step, settings.max_step), (seconds, settings.max_time))
    return min(1.0, max((done / limit for done, limit in limits if limit), default=0.0))


def is_at_limit(settings: Settings, step: int, seconds: float) -> bool:
    return fraction_done(settings, step, seconds) >= 1 or 0 < settings.stop_at <= step


def paced_step(settings: Settings, step: int, seconds: float, steps: int) -> int:
    """The global step, for a phase of that many `steps`. If they come slowly, it still ends halfway to --max-time."""
    return max(step, int(2 * steps * fraction_done(settings, 0, seconds)))


def epochs_done(settings: Settings, step: int, seconds: float) -> float:
    """With --eval-freq 0, epochs follow whichever limit is nearer. A run with neither gets the flag's default."""
    if settings.eval_freq or not (settings.max_step or settings.max_time):
        return step / (settings.eval_freq or Settings.eval_freq)
    return _EPOCHS_OF_A_RUN * fraction_done(settings, step, seconds)


def epochs_between(settings: Settings, start: tuple[int, float], end: tuple[int, float]) -> int:
    """How many have ended from one step and training time to another."""
    return math.floor(epochs_done(settings, *end)) - math.floor(epochs_done(settings, *start))


def learning_rate(settings: Settings, step: int, seconds: float) -> float:
    done = fraction_done(settings, step, seconds)
    factors = {
        "exponential": settings.decay ** (step / settings.decay_step),
        "step": settings.decay ** (step // settings.decay_step),
        "linear": 1 - done,
        "cooldown": min(1.0, (1 - done) / _COOLDOWN_SHARE),
        "cosine": (1 + math.cos(math.pi * done)) / 2,
        "constant": 1.0,
    }
    return settings.lr * factors[settings.lr_schedule]
