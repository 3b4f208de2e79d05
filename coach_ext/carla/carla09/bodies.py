"""What the ego vehicle and the traffic share: how high a vehicle is spawned, and how an actor's state is read."""

import math

import carla

from coach_ext.carla.remote.actors import ActorRow

#: Vehicles are spawned this far above the road, or they would collide with it.
DROP_M = 0.5


def actor_row(state: carla.ActorSnapshot, extent: carla.Vector3D, kind: int, mover: int, actor_id: int) -> ActorRow:
    """Return the row of an actor in this state. `extent` is its bounding box's, which a snapshot lacks."""
    transform = state.get_transform()
    velocity = state.get_velocity()
    yaw = math.radians(transform.rotation.yaw)
    return ActorRow(
        x=transform.location.x,
        y=transform.location.y,
        yaw=yaw,
        half_length=extent.x,
        half_width=extent.y,
        speed=velocity.x * math.cos(yaw) + velocity.y * math.sin(yaw),
        kind=kind,
        mover=mover,
        id=actor_id,
        z=transform.location.z,
    )
