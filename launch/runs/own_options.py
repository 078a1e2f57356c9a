"""What a user's algorithm adds to a run's settings. Only for such a one is torch imported, as its module needs it."""

from typing import Any

from worker.algorithms.catalogue import ALGORITHMS, spec_of
from worker.common.errors import InputError
from worker.common.flags import flags_of, long_flag
from worker.common.literals import assigned, assignments, by_key
from worker.config.flags import GENERAL_FLAGS, parse_values
from worker.envs.families import family_of
from worker.settings import Settings

_COMMON_WORDS = {"alpha", "decay", "dim", "momentum", "shared"}
"""General flags whose names a user's option is likely to have for something else."""


def base_algorithm(settings: Settings, typed: dict[str, Any], source: Settings | None) -> str:
    """The `source` is that of --init-from."""
    if spec := ALGORITHMS.get(settings.alg):
        if source and source.alg == settings.alg:
            return source.base_alg
        return spec.variant(typed, bool(family_of(settings).original_algorithms))
    from worker.algorithms.base import algorithm_class, base_of

    return base_of(algorithm_class(settings))


def with_own_options(settings: Settings, given: dict[str, Any], typed: dict[str, Any]) -> dict[str, Any]:
    """`given`, with each option where it is recorded: an inherited one as its flag, and a user's own in --alg-arg."""
    inherited = flags_of(spec_of(settings).options)
    if settings.alg in ALGORITHMS:
        if typed.get("alg_arg"):
            own = ", ".join(map(long_flag, inherited))
            raise InputError(f"--alg-arg is for your own algorithm. The options of {settings.alg} are flags: {own}.")
        return given
    from worker.algorithms.base import algorithm_class
    from worker.algorithms.user_options import OptionsClass

    kind = OptionsClass(algorithm_class(settings))
    general = spec_of(settings).reads - _COMMON_WORDS if settings.base_alg else frozenset()
    as_flags = {name: typed[name] for name in kind.own if name in typed.keys() - (GENERAL_FLAGS.keys() - general)}
    texts = by_key(given.get("alg_arg", ()), assignments(as_flags))
    of_base = [text for text in texts if text.partition("=")[0] in inherited.keys() - kind.own.keys()]
    texts = tuple(text for text in texts if text not in of_base)
    kind.build({}, texts, typed.get("alg_arg", ()))
    redeclared = {name: value for name, value in kind.own_values(texts).items() if name in {*inherited, *general}}
    return given | parse_values(assigned(of_base) | redeclared) | {"alg_arg": by_key(texts, kind.spelled_out(texts))}
