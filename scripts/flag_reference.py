"""Print docs/flags.md from the configs and the defaults: python scripts/flag_reference.py > docs/flags.md"""

import itertools
from typing import Any

from default_tables import CORES, by_family, by_kind, further_changes, shown, table

import launch.cli.commands  # noqa: F401 (declares the commands)
from launch.cli.options import COMMANDS, parameters_of, summary_of
from worker.algorithms.catalogue import BY_HEADING
from worker.common.flags import flags_of, long_flag
from worker.config.flags import FLAGS, GENERAL_FLAGS
from worker.settings import Settings

INTRODUCTION = """# Flags and defaults

`launch`, `launch resume` and `launch sweep` take every flag below, and [Python](python.md) takes them as keywords. Each
[command](#commands) also has options of its own. Counts may be written as `1e6`. A resume cannot change a flag marked
*fixed*. `scripts/flag_reference.py` generates this page from the configs.

## Where a setting comes from

Each setting takes its value from the last of these four layers that has one.

| Layer | Holds |
|---|---|
| 1. The algorithm's config | A value for every flag. The lists of flags on this page show these |
| 2. The table of defaults | Values [for a kind of task](#defaults-by-kind-of-task), such as one with images |
| 3. The [preset](running.md#presets) | Values that were tuned for one task or family |
| 4. The flags | What you type |

    launch -e Pendulum-v1 -a PPO -lr 1e-4 --dry-run

A dry run prints every setting with the layer that it came from. `run.json` records the result, so a resume keeps its
values when a release changes the defaults. A [subclass](extending.md#change-a-built-in-algorithm) gets the defaults of
the algorithm that it extends. With `--init-from`, the other run's algorithm and network replace layers 1 and 2.

No setting that decides what is learned depends on the seed or on the machine's load. The number of cores decides only
the default `-w`, and what follows from it."""

KINDS = f"""## Defaults by kind of task

Defaults go by the types of a task's spaces, and never by its name. These tables show what each algorithm gets on a
machine with {CORES} cores if you give no other flag. A flag that a table leaves out has the value in the lists above.

| Kind | The observation is |
|---|---|
| Vector | Anything without an image |
| Continuous | The same, with a Box of actions. The other columns have discrete actions, if the algorithm takes them |
| Tabular | One Discrete, as on Taxi |
| Small image | An image of under 36 pixels in height or width, such as a grid of 10 × 10 |
| Large image | Any larger image, such as a screen of 84 × 84 |
| Collect | The maze, on which A3C, Q and VPN get the original code's values. Other algorithms see a small image |

Some defaults follow other flags:

- **The length of the run.** `--eval-freq` is a twentieth of `--max-step`, and `--eps-step`, `--learning-starts` and
  `--ld-step` follow it too. PPO has shorter rounds in a run of under 50,000 steps, with a smaller `--target-kl`.
- **`--max-time`** removes the default limit on steps, and sets `--eval-freq 0`. If the steps then come slowly, ε
  and λ still reach `--eps` and `-ld` after half of the time, and replay begins after a tenth. In a run with
  neither limit, a learning rate that would fall to 0 decays exponentially.
- **`-w`** is at most 16 by default. PPO's workers share 16 environments, or one for every 128 of a `--rollout-steps`
  that you give.
- **`--optimizer`.** Where you replace a default of Muon, the default learning rate is a quarter of the one shown.
  `--lr` changes only the learning rate.
- **A value that you give holds throughout.** So `--gamma` turns off `--endless-gamma`, `-ld` turns off `--ld-step`, and
  `--eps` turns off `--eps-spread`, also on a resume.
- **Memory.** `--buffer-size` is lowered so that a buffer's observations take at most 500 MB. Relabelled copies count.
  DQN, SAC and TD3 store each observation twice, and so take up to 1 GB. TD7 stores it three times.
- **Several agents** have a longer `--max-step`, and [a discount of their own](environments.md#a-policy-for-each-role).
  Where they take turns, PPO has four times as many environments, and in a two-sided game of discrete moves
  `--entropy-coef 0.1`. A two-sided game has `--eval-num 100`, and with a large image `--opponent-pool 4`."""

FAMILIES = """### Families

A family's values override the tables above. MinAtar's network is that of Young and Tian (2019). On that family,
however, Q, VPN and DQN keep their empty `--h-dim`, VPN and DQN their own convolutions, and Q and VPN `--normalize`.
MiniGrid is not standardised, since that would blow up its rare one-hot codes."""


def flag_table(defaults: dict[str, Any]) -> str:
    return table(["Flag", "Default", "Meaning"], (setting_row(name, default) for name, default in defaults.items()))


def setting_row(name: str, default: Any) -> list[str]:
    flag = FLAGS[name]
    spellings = [flag.short, long_flag(name), long_flag(f"no_{name}") if isinstance(default, bool) else None]
    names = " ".join(f"`{spelling}`" for spelling in spellings if spelling)
    value = "[by task](algorithms.md)" if name == "alg" else shown(default)
    return [names, value, flag.help + (" *Fixed.*" if flag.fixed else "")]


def option_row(option: Any) -> list[str]:
    names = [*sorted(option.opts, key=len), *option.secondary_opts]
    if not option.is_flag:
        names[-1] += f" {option.metavar}"
    return [cell.replace("|", r"\|") for cell in (" ".join(f"`{name}`" for name in names), option.help)]


def print_command(name: str) -> None:
    parameters = parameters_of(name)
    arguments = [each.metavar for each in parameters if each.param_type_name == "argument"]
    settings = FLAGS if Settings in COMMANDS[name].flags else ()
    options = [each for each in parameters if each.param_type_name == "option" and each.name not in settings]
    print(f"\n### `{' '.join(['launch', name, *arguments])}`\n\n{summary_of(name)}")
    if options:
        print(f"\n{table(['Option', 'Meaning'], map(option_row, options))}")


if __name__ == "__main__":
    print(f"{INTRODUCTION}\n\n## General flags")
    for group, members in itertools.groupby(GENERAL_FLAGS, lambda name: FLAGS[name].group):
        print(f"\n### {group}\n\n{flag_table({name: FLAGS[name].default for name in members})}")
    print("\n## Flags of each algorithm\n\nAnother algorithm's flag is ignored, with a warning.")
    for algorithm, spec in BY_HEADING.items():
        print(f"\n### {algorithm}\n\n{flag_table({name: spec.default_of(name) for name in flags_of(spec.options)})}")
    goals = "### Goals and demonstrations", "These change the column *Vector*.", further_changes()
    print(f"\n{KINDS}", *by_kind(), *goals, FAMILIES, by_family(), "## Commands", sep="\n\n")
    for command in COMMANDS:
        print_command(command)
