"""Presets that another needs trained first, as its expert or its starting point. Each is trained once, and kept."""

import hashlib
import json
from pathlib import Path

from coach_ext.core import console
from coach_ext.core.plain import to_json
from coach_ext.data.transitions import field_name
from coach_ext.graph.run_folder import RESULT_FORMAT, RESULT_NAME
from coach_ext.graph.setting import Setting
from coach_ext.parameters.experiment import Experiment

_FOLDER = Path("datasets", "teachers")


def mark_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def preset_mark(preset: Experiment, setting: Setting | None) -> str:
    """Changes with any of its values."""
    return mark_of(json.dumps(to_json(preset.moved_to(setting and setting.environment))))


def trained_run(preset: Experiment, setting: Setting | None, role: str) -> Path:
    """The latest finished run of the preset in this setting. `role` is for messages."""
    name = getattr(preset, "name", None) or "teacher"
    level = setting.conditions.get("simulator") if setting else None
    folder = _FOLDER / f"{field_name(f'{name}-{level}' if level else name)}-{preset_mark(preset, setting)}"
    for path in sorted(folder.glob(f"*/{RESULT_NAME}"), key=lambda found: -found.stat().st_mtime):
        if (result := RESULT_FORMAT.read(path))["status"] == "finished":
            if result.get("passed") is False:
                console.warn(f"The {role} {path.parent} missed its reward threshold. Name a better run in its place.")
            return path.parent
    console.say(f"The {role} is the preset {name}, so that is trained first, and kept in {folder}.")
    moved = preset.moved_to(setting and setting.environment)
    return Path(moved.improve(experiment_path=folder.parent, experiment_name=folder.name)["run_folder"])
