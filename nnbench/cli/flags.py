"""Gives a command the flags of run options, from their declarations."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, get_args

import click

if TYPE_CHECKING:
    from nnbench.options import Group

REACHING = ("remote", "device_env", "device_library", "armcl_root", "ggml_root")
"""The options that say how devices are reached."""
_FEW_OPTIONS = 12
"""So many are read more easily as one list."""


class GroupedOption(click.Option):
    """An option that `--help` lists under a heading."""

    def __init__(self, *arguments: Any, group: "Group", **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.group = group


class WithOptions(click.Command):
    """The flags are made when the command is used, so that `nnbench --help` need not load the declarations.

    `options` names those that the command takes, each with its own help or an empty one. None takes them all,
    but for those in `without`.
    """

    def __init__(
        self, *arguments: Any, options: Mapping[str, str] | None = None, without: Sequence[str] = (), **keywords: Any
    ) -> None:
        super().__init__(*arguments, **keywords)
        self._options, self._without, self._added = options, without, False

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if not self._added:
            from nnbench.options import declared

            wanted = dict.fromkeys(declared(), "") if self._options is None else self._options
            self.params += [_flag(key, meaning) for key, meaning in wanted.items() if key not in self._without]
            self._added = True
        return super().get_params(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """The command's own options come first. A group starts with those that have a letter, then a config's."""
        from nnbench.options import Config, Group

        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        sections: dict[str, list[click.Option]] = {heading: [] for heading in ("Options", *get_args(Group))}
        for each in options:
            sections[
                each.group if isinstance(each, GroupedOption) and len(options) > _FEW_OPTIONS else "Options"
            ].append(each)
        for heading, own in sections.items():
            if heading != "Options":
                own.sort(key=lambda each: (len(each.opts) == 1, each.name not in Config.model_fields))
            if own:
                with formatter.section(heading):
                    formatter.write_dl([record for each in own if (record := each.get_help_record(ctx))])


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Puts None for each flag that was not typed."""
    return {key: None if value in ((), "") else value for key, value in flags.items()}


def _flag(key: str, meaning: str) -> click.Option:
    from nnbench.options import Options, declared, flag

    option = declared()[key]
    names = [name for name in (option.short, flag(key)) if name]
    meaning = (meaning or option.meaning) + " Repeatable." * option.repeatable
    if not option.metavar:
        names[-1] += f"/{flag(f'no_{key}')}" * Options.model_fields[key].default
        return GroupedOption(names, group=option.group, is_flag=True, default=None, help=meaning)
    return GroupedOption(names, group=option.group, multiple=option.repeatable, metavar=option.metavar, help=meaning)
