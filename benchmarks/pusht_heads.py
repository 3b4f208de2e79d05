"""PushT_Flow with each kind of head. The layers, the schedule and the 200 test episodes stay the same."""

from pathlib import Path
from typing import Any

from variants import compared, parser_for

import coach_ext as coach

HEADS: dict[str, tuple[Any, dict[str, int]]] = {
    "single actions": (coach.ChunkHeadParameters, {"chunk_size": 1, "executed_steps": 1}),
    "chunks": (coach.ChunkHeadParameters, {}),
    "mixture": (coach.MixtureHeadParameters, {}),
    "flow matching": (coach.FlowHeadParameters, {}),
}
_KEPT = ("scheme", "chunk_size", "executed_steps", "relative_to", "relative_columns")


def variant(name: str, dataset: Path) -> coach.BasicRLGraphManager:
    agent: Any = (graph := coach.load_preset("PushT_Flow")).agent_params
    (kind, changes), network = HEADS[name], agent.network_wrappers["main"]
    network.heads_parameters = [kind(**{key: getattr(network.heads_parameters[0], key) for key in _KEPT} | changes)]
    agent.memory.load_memory_from_file_path = dataset
    return graph


if __name__ == "__main__":
    parser = parser_for(__doc__, HEADS, "pusht_heads")
    parser.add_argument("dataset", type=Path, help="Diffusion Policy's demonstrations")
    arguments = parser.parse_args()
    records = compared(lambda name: variant(name, arguments.dataset), HEADS, arguments)
    print("| Head | Score | Lowest and highest seed |\n|---|---|---|")
    for item in records:
        print(f"| {item['experiment']} | {item['mean']:.3f} | {item['min']:.3f}, {item['max']:.3f} |")
