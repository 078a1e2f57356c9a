"""launch export."""

from pathlib import Path

from launch.views.terminal import out
from worker.evaluation.agent import Agent
from worker.evaluation.export import export, signature


def run(agent: Agent, output: Path) -> None:
    export(agent, output)
    wrote, is_recurrent = f"Wrote the policy of step {agent.step:,} to {output}.", agent.network.encoder.is_recurrent
    if output.suffix.lower() == ".onnx":
        inputs, outputs = map(", ".join, signature(agent))
        out.print(f"{wrote}\n  Inputs: {inputs}\n  Outputs: {outputs}")
        if is_recurrent:
            out.print(f"  At the start of each episode, the memory is {len(agent.memory)} zeros.")
        return
    mask = ", action_mask" if agent.module.needs_mask else ""
    out.print(f"{wrote} With a tensor for each array of an observation:")
    out.print(f"  policy = torch.export.load({str(output)!r}).module()")
    if is_recurrent:
        out.print(f"  memory = torch.zeros({len(agent.memory)})  # at the start of each episode")
        out.print(f"  action, memory = policy(observation, memory{mask})")
    else:
        out.print(f"  action = policy(observation{mask})")
