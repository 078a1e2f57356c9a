"""The bridge from the settings to typer, and the strictness that typer lacks."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from launch.cli import help
from launch.views.payload import reserving_stdout
from worker.common.errors import InputError, suggestion
from worker.common.flags import Flag, flags_of, long_flag
from worker.config.flags import FLAGS, GENERAL_FLAGS, parse_value
from worker.settings import Settings

DEFAULT_COMMAND = "train"

Function = Callable[..., None]

_HELP_ALL = inspect.Parameter(
    "help_all",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, typer.Option("--help-all", help="Also show every flag of a run.")],
)


@dataclass(frozen=True)
class Command:
    function: Function
    flags: tuple[type, ...]
    """Dataclasses whose flags become options, and reach the function's `**flags`. Each is None unless typed."""
    keeps_values: bool
    """Flags that are not typed keep a run's values, so help shows neither defaults nor fixed flags."""
    hidden: tuple[str, ...]
    """Flags that it takes only to say why it refuses them."""


COMMANDS: dict[str, Command] = {}


def command(
    name: str, *flags: type, keeps_values: bool = False, hidden: tuple[str, ...] = ()
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        COMMANDS[name] = Command(function, flags, keeps_values, hidden)
        return function

    return register


def run_command(words: list[str]) -> None:
    """Builds only the chosen command. Without a command's name first, the words belong to the default one."""
    name, *arguments = words if words and not words[0].startswith("-") else [DEFAULT_COMMAND, *words]
    if name not in COMMANDS:
        raise InputError(f"there is no command {name!r}.{suggestion(name, COMMANDS)}")
    _app(name)(arguments, prog_name=f"launch {name}")


def parameters_of(name: str) -> list[Any]:
    """A command's arguments and options as typer has them, without the hidden ones."""
    return [each for each in typer.main.get_command(_app(name)).params if not getattr(each, "hidden", False)]


def summary_of(name: str) -> str:
    return (inspect.getdoc(COMMANDS[name].function) or "").splitlines()[0]


def _app(name: str) -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    settings = {"help_option_names": ["--help", "-h"]}
    app.command(name, cls=ExactCommand, context_settings=settings)(_with_flags(COMMANDS[name]))
    return app


def _with_flags(command: Command) -> Function:
    def function(**values: Any) -> None:
        values.pop(_HELP_ALL.name, None)
        with reserving_stdout() if values.get("as_json") else contextlib.nullcontext():
            command.function(**values)

    own = [each for each in inspect.signature(command.function).parameters.values() if each.kind != each.VAR_KEYWORD]
    parameters = [*own, *_flag_parameters(command), *([_HELP_ALL] if command.flags else [])]
    function.__doc__ = command.function.__doc__
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function


def _flag_parameters(command: Command) -> Iterator[inspect.Parameter]:
    for holder in command.flags:
        for name, flag in (FLAGS if holder is Settings else flags_of(holder)).items():
            yield _parameter(name, flag, command)


def _parameter(name: str, flag: Flag, command: Command) -> inspect.Parameter:
    is_switch, show_defaults = flag.hint is bool, not command.keeps_values
    spelling = f"{long_flag(name)}/{long_flag(f'no_{name}')}" if is_switch else long_flag(name)
    option = typer.Option(
        spelling,
        *filter(None, [flag.short]),
        help=help.explained(flag, flag.default if show_defaults else None),
        metavar=None if is_switch else flag.metavar,
        rich_help_panel=flag.group,
        hidden=name in command.hidden or (flag.fixed and command.keeps_values),
    )
    kind: Any = bool | None if is_switch else list[str] | None if flag.repeated else str | None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


class ExactCommand(TyperCommand):
    """Takes only exact option names, and hands on their values as text.

    Left alone, typer reads -lr0.1 as -l r0.1, and converts values that a preset or a Python caller gives in other ways.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = {
            name: option
            for option in self.get_params(ctx)
            for name in (*option.opts, *option.secondary_opts)
            if name.startswith("-")
        }
        self._check_words(args, options)
        # -w=2 would otherwise keep its equals sign.
        split = [word.split("=", 1) if word[:2] in options and word[2:3] == "=" else [word] for word in args]
        values, extra, _ = self.make_parser(ctx).parse_args([part for parts in split for part in parts])
        # Each version of click has its own mark for what was not typed, and its own name for --help.
        values = {name: value for name, value in values.items() if isinstance(value, str | bool | list | tuple)}
        if values.get(options["--help"].name) or values.get("help_all"):
            self._show_help(ctx, values)
        if extra:
            raise InputError(f"{extra[0]!r} is one argument too many")
        ctx.params = {each.name: values[each.name] for each in self.params if each.name in values}
        return []

    def _check_words(self, args: list[str], options: dict[str, Any]) -> None:
        takes_arguments = any(parameter.param_type_name == "argument" for parameter in self.params)
        words = iter(args)
        for word in words:
            if word == "--":
                break
            if not word.startswith("-"):
                if not takes_arguments:
                    raise InputError(
                        f"{word!r} belongs to no flag. "
                        "A command comes first, a new folder follows -l, and a list has no spaces."
                    )
                continue
            name, equals, value = word.partition("=")
            if name not in options:
                raise InputError(f"there is no flag {name}.{suggestion(name, options)}")
            if not options[name].is_flag:
                value = value if equals else next(words, name)
                if value in options:
                    raise InputError(f"{name} needs a value")
            elif equals:
                raise InputError(f"{name} takes no value")

    def _show_help(self, ctx: Any, values: dict[str, Any]) -> None:
        is_default, parameters = self.name == DEFAULT_COMMAND, self.get_params(ctx)
        title, summaries = f"launch {self.name}", {name: summary_of(name) for name in COMMANDS}
        if values.get("help_all"):
            general = [each for each in parameters if each.name in GENERAL_FLAGS or each.name not in FLAGS]
            heading = "launch [COMMAND]" if is_default else title
            help.print_all(heading, self.help or "", general, summaries if is_default else {})
            help.print_options_by_algorithm()
        elif values.get("alg"):
            help.print_algorithm(parse_value("alg", values["alg"]))
        elif is_default:
            help.print_summary(parameters, list(COMMANDS))
        else:
            takes_settings = Settings in COMMANDS[self.name or ""].flags
            own = [each for each in parameters if not (takes_settings and each.name in FLAGS)]
            help.print_all(title, self.help or "", own, {})
        raise typer.Exit
