"""PushT_Flow with each kind of head. The layers, the schedule and the 200 test episodes stay the same."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from variants import compared, parser_for

import coach_ext as coach


class HeadChoice(NamedTuple):
    kind: Callable[..., coach.Head]
    #: The fields in which it differs from the preset's own head.
    changes: dict[str, int]


HEADS = {
    "single actions": HeadChoice(coach.ChunkHeadParameters, {"chunk_size": 1, "executed_steps": 1}),
    "chunks": HeadChoice(coach.ChunkHeadParameters, {}),
    "mixture": HeadChoice(coach.MixtureHeadParameters, {}),
    "flow matching": HeadChoice(coach.FlowHeadParameters, {}),
}
#: Each head takes these fields from the preset's own.
_KEPT_FIELDS = ("scheme", "chunk_size", "executed_steps", "relative_to", "relative_columns")


def variant(name: str, dataset: Path) -> coach.BasicRLGraphManager:
    """Return PushT_Flow with one of HEADS, to be trained on `dataset`."""
    graph = coach.load_preset("PushT_Flow")
    agent = graph.agent_params
    assert isinstance(agent, coach.BCAgentParameters)
    network = agent.network_wrappers["main"]
    kept = {field: getattr(network.heads_parameters[0], field) for field in _KEPT_FIELDS}
    head = HEADS[name]
    network.heads_parameters = [head.kind(**(kept | head.changes))]
    agent.memory.load_memory_from_file_path = dataset
    return graph


def main() -> None:
    parser = parser_for(__doc__, HEADS, "pusht_heads")
    parser.add_argument("dataset", type=Path, help="Diffusion Policy's demonstrations")
    arguments = parser.parse_args()
    comparison = compared(lambda name: variant(name, arguments.dataset), HEADS, arguments)
    print("| Head | Score | Lowest and highest seed |\n|---|---|---|")
    for record in comparison:
        print(f"| {record['experiment']} | {record['mean']:.3f} | {record['min']:.3f}, {record['max']:.3f} |")


if __name__ == "__main__":
    main()
