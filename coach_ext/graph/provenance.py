"""What decides a run, and whether a stored run is the one that a preset would continue."""

import hashlib
import re
from collections.abc import Set
from pathlib import Path
from typing import Any, NamedTuple

from typing_extensions import TypedDict

from coach_ext.agents.base import Inputs, Plan
from coach_ext.core.experiment import own_parts
from coach_ext.core.fingerprint import fingerprint_of_own_code
from coach_ext.core.plain import to_json
from coach_ext.core.provenance import Difference, Provenance
from coach_ext.graph.checkpoints import read_checkpoint
from coach_ext.policy.saved import find_checkpoint

#: The key of a run's parameters that lists the paths of those which had no say in it.
WITHOUT_EFFECT = "without_effect"
#: Settings that say what is shown or where the work is done, and not what is learnt.
INCIDENTAL = re.compile(r"preset$|vis_params\b|env_params\.(host|port|num_servers|server_timeout_s)\b")
#: A continued run may have another length, and other tests after it.
_FREE_TO_CHANGE = re.compile(
    r"schedule_params\.(improve_steps|steps_between_evaluation_periods|early_stopping_patience|stop_at_reward)\b"
    r"|preset_validation_params\b|env_params\.test_suite\b|.*\.decay_steps\b"
)
_FIRST_WEIGHTS = re.compile(r".*\.initial_policy\b")
#: These name files, which may have been moved. Digests of their content stand for them.
_PATHS = re.compile(r"agent_params\.(expert|\w+\.(load_memory_from_file_path|default_dataset_path|mixed_datasets))\b")


def is_below(path: str, others: list[str]) -> bool:
    """Say whether a setting's path is one of `others`, or leads into one."""
    return any(re.match(rf"{re.escape(other)}(\W|$)", path) for other in others)


def run_parameters(plan: Plan) -> dict[str, Any]:
    """Return the preset's values as they take effect, as plain data."""
    declared = {
        "agent_params": plan.agent,
        "env_params": plan.domain.environment,
        "schedule_params": plan.schedule,
        "vis_params": plan.visualization,
        "preset_validation_params": plan.target,
    }
    parameters = {"preset": plan.preset, **to_json(declared)}

    chains = parameters["agent_params"]["input_filter"]["observation_filters"]
    for name in chains:  # A crop may have moved to the dataset's.
        chains[name] = to_json(plan.pipelines[name].filters)

    network = plan.agent.main_network
    if network:  # Plain data would not show that two embedders are one.
        stored = parameters["agent_params"]["network_wrappers"]["main"]
        stored["input_embedders_parameters"] = to_json(network.built_embedders())

    path_by_id = {}
    for root, value in declared.items():
        for path, part in own_parts(value, root):
            path_by_id[id(part)] = path
    parameters[WITHOUT_EFFECT] = [
        f"{path_by_id[id(setting.holder)]}.{setting.field}" for setting in plan.without_effect
    ]
    return parameters


class DatasetSettings(NamedTuple):
    """Those of a run's parameters that say which datasets it learns from."""

    #: The dataset that --dataset or the preset names.
    given_path: str | None
    default_path: str | None
    #: The weight of each further dataset, by its path.
    mixed_weights: dict[str, float]


def dataset_settings(parameters: dict[str, Any]) -> DatasetSettings:
    """Pick the datasets from a run's parameters. An agent has them under "memory" or "demonstrations", or has none."""
    agent = parameters["agent_params"]
    settings = agent.get("memory", {}) | agent.get("demonstrations", {})
    return DatasetSettings(
        given_path=settings.get("load_memory_from_file_path"),
        default_path=settings.get("default_dataset_path"),
        mixed_weights=settings.get("mixed_datasets", {}),
    )


def settings_provenance(parameters: dict[str, Any], seed: int) -> Provenance:
    """Return what can be known of a run before its data is found, or recorded."""
    datasets = dataset_settings(parameters)
    chains = parameters["agent_params"]["input_filter"]["observation_filters"]
    facts = {name: value for name, value in parameters.items() if name != WITHOUT_EFFECT}
    return Provenance(facts) | {
        "seed": seed,
        "--dataset": "given" if datasets.given_path else None,
        # The order of a dict's keys makes no difference, but that of filters does.
        "order of filters": {name: list(chain) for name, chain in chains.items()},
        "weights of mixed datasets": list(datasets.mixed_weights.values()),
    }


def input_digests(plan: Plan, inputs: Inputs) -> dict[str, object]:
    """Return a digest for each thing that a run learns from and that its settings only name."""
    return {
        "data_sha256": [store.digest for store in inputs.datasets] or None,
        "expert_sha256": inputs.expert.digest if inputs.expert else None,
        "code_sha256": fingerprint_of_own_code(plan.agent),
        **plan.domain.versions(),
    }


class StartingPolicy(TypedDict):
    """What result.json says of a saved policy that a run began with, or learnt from."""

    sha256: str
    #: The seed of the run that trained it. An ONNX file does not tell.
    seed: int | None


def starting_policies(plan: Plan) -> dict[str, StartingPolicy]:
    """Describe each saved policy that the preset names by its path, under the name of the field that holds it."""
    agent = plan.agent
    named: dict[str, object] = {}
    if agent.main_network:
        named["initial_policy"] = agent.main_network.initial_policy
    is_expert_unused = any(setting.holder is agent and setting.field == "expert" for setting in plan.without_effect)
    if not is_expert_unused:
        named["expert"] = agent.demonstration_settings.expert

    policies = {}
    for field, value in named.items():
        if isinstance(value, str | Path) and value != "random":
            file = find_checkpoint(Path(value).expanduser())
            seed = None if file.suffix == ".onnx" else read_checkpoint(file).progress.seed
            policies[field] = StartingPolicy(sha256=hashlib.sha256(file.read_bytes()).hexdigest(), seed=seed)
    return policies


def changes(stored: Provenance, wanted: Provenance, without_effect: list[str]) -> list[Difference]:
    """List the differences by which a continued run would not be the one that was begun.

    Only the kinds of fact that both have are compared: `wanted` may lack its inputs as yet, and older runs do.
    """
    shared = stored.facts.keys() & wanted.facts.keys()
    differences = _restricted(wanted, shared).differences(_restricted(stored, shared))
    return [
        difference
        for difference in differences
        if not _may_differ(difference) and not is_below(difference.path, without_effect)
    ]


def _restricted(provenance: Provenance, names: Set[str]) -> Provenance:
    return Provenance({name: value for name, value in provenance.facts.items() if name in names})


def _may_differ(difference: Difference) -> bool:
    """Say whether a run may be continued in spite of this difference."""
    if _FIRST_WEIGHTS.match(difference.path):
        # The first weights need not be named again, but others could not take effect.
        names_other_weights = difference.path.endswith(".initial_policy") and difference.wanted is not None
        return not names_other_weights
    return any(pattern.match(difference.path) for pattern in (INCIDENTAL, _FREE_TO_CHANGE, _PATHS))
