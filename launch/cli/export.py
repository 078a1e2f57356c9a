"""launch export."""

from pathlib import Path

from launch.views.terminal import out
from worker.evaluation.agent import Agent
from worker.evaluation.export import export


def run(agent: Agent, output: Path) -> None:
    export(agent, output)
    out.print(f"Wrote the policy of step {agent.step:,} to {output}. With a tensor for each array of an observation:")
    out.print(f"  policy = torch.export.load({str(output)!r}).module()")
    if agent.network.encoder.is_recurrent:
        out.print(f"  memory = torch.zeros({len(agent.memory)})  # at the start of each episode")
        out.print("  action, memory = policy(observation, memory)")
    else:
        out.print("  action = policy(observation)")
