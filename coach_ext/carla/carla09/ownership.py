"""Tells our actors on a server from those of its other clients, which are never touched."""

from typing import Any

import carla

from coach_ext.carla.remote.connection import Request
from coach_ext.core.errors import InputError

#: What is attached comes before what it is attached to.
_SPAWNED_KINDS = ("sensor", "controller", "walker", "vehicle")


def marked(blueprint: Any, request: Request) -> Any:
    """Return the blueprint with the mark by which this command knows its actors after a crash."""
    blueprint.set_attribute("role_name", request.owner)
    return blueprint


def _spawned(world: Any) -> list[Any]:
    actors = world.get_actors()
    return [actor for kind in _SPAWNED_KINDS for actor in actors.filter(f"{kind}.*")]


def _own_ids(actors: list[Any], request: Request) -> set[int]:
    """The driven car must be called "hero", so it is known by the sensors that are attached to it."""
    own = [actor for actor in actors if actor.attributes.get("role_name") == request.owner]
    return {actor.id for actor in own} | {actor.parent.id for actor in own if actor.parent}


def require_free(world: Any, request: Request) -> None:
    """Raise InputError if another client uses the server. Nothing on it is changed."""
    actors = _spawned(world)
    others = len(actors) - len(_own_ids(actors, request))
    if others:
        sign = f"it has {others} vehicles, pedestrians or sensors that are not ours"
    elif world.get_settings().synchronous_mode and not request.is_reconnection:
        sign = "it is in synchronous mode"  # It then lists no actors until its client lets it tick.
    else:
        return
    raise InputError(
        f"The CARLA server at {request.host}:{request.port} is in use: {sign}. Wait for that client, give another "
        "--port, or restart the server if the client is gone."
    )


def remove_own_leftovers(client: Any, world: Any, request: Request) -> None:
    """A town that was not loaded anew still holds our actors if our client has crashed."""
    actors = _spawned(world)
    own = _own_ids(actors, request)
    client.apply_batch_sync([carla.command.DestroyActor(actor.id) for actor in actors if actor.id in own], False)
