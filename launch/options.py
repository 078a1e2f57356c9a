"""The bridge from the settings to typer, and the strictness that typer lacks."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from worker.errors import InputError, suggestion
from worker.flags import long_flag
from worker.settings import FLAGS, Settings, show_value

DEFAULT_COMMAND = "train"


def with_setting_flags(show_defaults: bool) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replaces a command's `**flags` by one option per setting. Each is None unless typed."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        signature = inspect.signature(command)
        *own, _ = signature.parameters.values()
        options = [_parameter(name, show_defaults) for name in FLAGS]
        command.__signature__ = signature.replace(parameters=[*own, *options])  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *options]}
        return command

    return decorate


def _parameter(name: str, show_defaults: bool) -> inspect.Parameter:
    flag, default = FLAGS[name], getattr(Settings(), name)
    is_switch = isinstance(default, bool)
    spelling = f"{long_flag(name)}/{long_flag(f'no_{name}')}" if is_switch else long_flag(name)
    shown = ("on" if default else "off") if is_switch else show_value(default)
    option = typer.Option(
        spelling,
        *filter(None, [flag.short]),
        help=f"{flag.help} Default: {shown}." if show_defaults and default not in (None, ()) else flag.help,
        metavar=None if is_switch else flag.metavar,
        rich_help_panel=flag.group,
        show_default=False,
        hidden=flag.fixed and not show_defaults,
    )
    kind: Any = bool | None if is_switch else list[str] | None if flag.repeated else str | None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


class ExactCommand(TyperCommand):
    """Takes only exact option names. Left alone, typer reads -lr0.1 as -l r0.1."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = {
            name: option
            for option in self.get_params(ctx)
            for name in (*option.opts, *option.secondary_opts)
            if name.startswith("-")
        }
        words = iter(args)
        for word in words:
            if word == "--":
                break
            if not word.startswith("-"):
                if self.name == DEFAULT_COMMAND:
                    raise InputError(f"{word!r} belongs to no flag. A command comes first, and a list has no spaces.")
                continue
            name, equals, value = word.partition("=")
            if name not in options:
                raise InputError(f"there is no flag {name}.{suggestion(name, options)}")
            if not getattr(options[name], "is_flag", False):
                value = value if equals else next(words, name)
                if value in options:
                    raise InputError(f"{name} needs a value")
        # -w=2 would otherwise keep its equals sign.
        split = [word.split("=", 1) if word[:2] in options and word[2:3] == "=" else [word] for word in args]
        return super().parse_args(ctx, [part for parts in split for part in parts])


class GroupWithDefault(TyperGroup):
    """Without a command's name first, the arguments belong to the default command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args or args[0].startswith("-"):
            return super().parse_args(ctx, [DEFAULT_COMMAND, *args])
        if args[0] not in self.commands:
            raise InputError(f"there is no command {args[0]!r}.{suggestion(args[0], self.commands)}")
        return super().parse_args(ctx, args)
