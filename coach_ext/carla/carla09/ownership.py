"""Tells our actors on a server from those of its other clients, which are never touched."""

import carla

from coach_ext.carla.remote.connection import Request
from coach_ext.core.errors import InputError

#: The types of actor that clients spawn. Those that are attached come before those that they are attached to.
_SPAWNED_TYPES = ("sensor.*", "controller.*", "walker.*", "vehicle.*")


def marked_as_ours(blueprint: carla.ActorBlueprint, request: Request) -> carla.ActorBlueprint:
    """Give a blueprint the mark by which this command knows its actors after a crash, and return it."""
    blueprint.set_attribute("role_name", request.owner)
    return blueprint


def _spawned_actors(world: carla.World) -> list[carla.Actor]:
    """Return the actors that any client has spawned, in an order in which they can be destroyed."""
    actors = world.get_actors()
    spawned: list[carla.Actor] = []
    for pattern in _SPAWNED_TYPES:
        spawned.extend(actors.filter(pattern))
    return spawned


def _own_ids(actors: list[carla.Actor], request: Request) -> set[int]:
    """Return the ids of those actors that this command has spawned."""
    marked = [actor for actor in actors if actor.attributes.get("role_name") == request.owner]
    marked_ids = {actor.id for actor in marked}
    # The ego vehicle's role must be "hero", so it has no mark, and is known by the sensors that are attached to it.
    parent_ids = {actor.parent.id for actor in marked if actor.parent}
    return marked_ids | parent_ids


def _sign_of_another_client(world: carla.World, request: Request) -> str | None:
    """Return a clause that says what shows that another client uses the server, or None if nothing does."""
    actors = _spawned_actors(world)
    foreign_count = len(actors) - len(_own_ids(actors, request))
    if foreign_count:
        return f"it has {foreign_count} vehicles, pedestrians or sensors that are not ours"
    # A server in synchronous mode lists no actors until its client lets it tick.
    if world.get_settings().synchronous_mode and not request.is_reconnection:
        return "it is in synchronous mode"
    return None


def require_free(world: carla.World, request: Request) -> None:
    """Raise InputError if another client uses the server. Nothing on it is changed."""
    sign = _sign_of_another_client(world, request)
    if sign:
        raise InputError(
            f"The CARLA server at {request.host}:{request.port} is in use: {sign}. Wait for that client, give another "
            "--port, or restart the server if the client is gone."
        )


def remove_own_leftovers(client: carla.Client, world: carla.World, request: Request) -> None:
    """Destroy the actors that an earlier client of this command has left on the server when it crashed."""
    actors = _spawned_actors(world)
    own_ids = _own_ids(actors, request)
    destroy_actors(client, [actor.id for actor in actors if actor.id in own_ids])


def destroy_actors(client: carla.Client, actor_ids: list[int]) -> None:
    """Destroy these actors in their order, without letting the world tick."""
    client.apply_batch_sync([carla.command.DestroyActor(actor_id) for actor_id in actor_ids], False)
