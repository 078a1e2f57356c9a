"""Imports Optuna and quiets its log, or says how to install it."""

from worker.common.errors import InputError

__all__ = ["journal", "optuna"]

try:
    import optuna
    from optuna.storages import journal
except ImportError as error:
    raise InputError(f"sweeps need the extra [sweep]: pip install -e '.[sweep]' in launch's folder ({error})") from None

optuna.logging.set_verbosity(optuna.logging.ERROR)
