"""The records that make up the simulator's worlds.

Each world has one table of actors. Its rows are sorted by what moves them, so that a kernel finds each group as a
slice: first those with controls, of which row 0 is the ego vehicle, then the traffic's cars, its walkers, and last
those of scripts.
"""

from typing import NamedTuple

import numpy as np

from coach_ext.driving.car import DRIVETRAIN_FIELDS
from coach_ext.driving.compiled import helper, inlined

#: The groups of rows, in their order.
DRIVEN, CARS, WALKERS, SCRIPTED = range(4)
#: How an actor is drawn: as a plain car or walker, as one of the further models, as the ego vehicle, or not at all.
PLAIN, VARIED, TWO_WHEELER, OWN_CAR, BOX, UNSEEN = range(6)
#: A two-wheeler is a bicycle if its look leaves this remainder by 4.
BICYCLE_LOOK = 3
#: This is added to the x of a car on the other level of an overpass, so that nothing sees or meets it.
AWAY_M = 1e5
#: A vehicle that closes in faster kills a walker of a scenario or of a client.
DEADLY_MPS = 1.0

#: A car looks for what is in its way at so many points ahead of it.
WAY_POINTS = 16

#: What the traffic round the ego vehicle goes by. `TrafficOrders` and `Bubble` explain most fields.
BUBBLE = np.dtype(
    [
        ("x", "f8"),  # These three are the ego vehicle's pose on its route.
        ("y", "f8"),
        ("yaw", "f8"),
        ("limit_mps", "f8"),
        ("top_speed_mps", "f8"),
        ("extra_room_m", "f8"),
        ("exists", "?"),  # Otherwise the traffic roams the town.
        ("is_at_junction", "?"),
        ("keeps_back", "?"),
        ("stops_ahead", "?"),
        ("stops_behind", "?"),
    ],
    align=True,
)
#: What the simulator keeps for a world as a whole.
STATUS = np.dtype(
    [
        ("step", "i8"),
        ("step_s", "f8"),
        ("random", "u8"),  # The state of its generator.
        ("ends", "i8", 4),  # The row at which each group ends.
        ("next_id", "i8"),
        ("contact_count", "i8"),
        ("touches_scenery", "?"),  # Whether the ego vehicle has not driven off since it last did.
        ("level", "i8"),  # The ego vehicle's, as `relations.levels` has it.
        ("line_rows", "i8"),  # How many rows of its lines are in use.
        ("bubble", BUBBLE),
        ("clears_jams", "?"),  # These four are of the scene's `WorldRules`.
        ("bodies_give_way", "?"),
        ("light_timing", "f8", 3),
        ("top_speed_mps", "f8"),
    ],
    align=True,
)
#: What the simulator keeps for an actor beside its ACTOR.
INTENT = np.dtype(
    [
        ("look", "i8"),  # It picks the colour or the clothes.
        ("model", "i8"),
        ("height_m", "f8"),  # Where these two are 0, they are its model's.
        ("label", "i8"),
        ("touches_ego", "?"),  # Whether the ego vehicle has not driven off since they last touched.
        ("has_crashed", "?"),  # Whether they have ever touched.
        ("mass_kg", "f8"),  # It is 0 for what nothing can push.
        ("shove", "f8", 2),  # How far east and south of its lane or its line the ego vehicle has pushed it.
        # For an actor with controls, those that act in the next step:
        *DRIVETRAIN_FIELDS,
        # For the traffic, and for a scripted actor:
        ("pace", "f8"),  # The speed that it likes.
        ("waited_s", "f8"),
        # For the traffic's cars:
        ("lane", "i8"),
        ("next_lane", "i8"),
        ("along", "f8"),
        ("aside", "f8"),  # In a change of lane, how far it still is to the right of its new one.
        ("is_away", "?"),
        ("permission", "i8"),
        ("role", "i8"),  # For the bubble's cars, as `bubble/driving.py` has it.
        # For a scripted actor, which also has `along`. Its line is so many rows of its world's, or none:
        ("line_first", "i8"),
        ("line_count", "i8"),
        ("acceleration", "f8"),  # These two are as `Motion` has them, with NaN for None.
        ("gap_m", "f8"),
        ("is_put", "?"),  # Whether its script has given it the pose and the speed in `put` for the coming step.
        ("put", "f8", 4),
        # For the traffic's walkers:
        ("target", "i8"),  # An index into the pavement's points.
        ("origin", "i8"),  # Where its crossing of the street began, or -1 on the pavement.
        ("forwards", "?"),
        ("offset", "f8"),  # How far to the right of the pavement's middle it walks.
        ("crossing_factor", "f8"),
    ],
    align=True,
)
#: The fields of `Contact`.
CONTACT = np.dtype([("actor", "i8"), ("kind", "i8"), ("impulse", "f8")], align=True)


class Worlds(NamedTuple):
    """The state of all slots. The first axis of each array is the slot, and the second may have rows to spare."""

    statuses: np.ndarray
    actors: np.ndarray
    intents: np.ndarray
    contacts: np.ndarray
    footprints: np.ndarray
    lights: np.ndarray
    #: The state in which a scenario holds each light, or -1.
    held_lights: np.ndarray
    #: For each junction, how far into its cycle it was at the start.
    light_offsets_s: np.ndarray
    #: Rows of x, y and heading: the lines that scripted actors follow, one after the other.
    lines: np.ndarray
    #: Room for WAY_POINTS poses, since a kernel cannot allocate any.
    ways: np.ndarray
    #: Room for a list of rows of `actors`, for the same reason.
    listed_rows: np.ndarray


class OneWorld(NamedTuple):
    """One slot's part of `Worlds`, without the rows to spare, as kernels pass it round."""

    status: np.void
    actors: np.ndarray
    intents: np.ndarray
    contacts: np.ndarray
    lights: np.ndarray
    #: The rows of `actors` that have controls.
    driven: np.ndarray
    #: The rows of `actors` and `intents` that are the traffic's cars.
    cars: np.ndarray
    car_intents: np.ndarray
    lines: np.ndarray
    way: np.ndarray
    listed_rows: np.ndarray


@inlined
def one_world(worlds: Worlds, slot: int) -> OneWorld:
    status = worlds.statuses[slot]
    ends = status["ends"]
    actors = worlds.actors[slot, : ends[SCRIPTED]]
    intents = worlds.intents[slot, : ends[SCRIPTED]]
    cars = actors[ends[DRIVEN] : ends[CARS]]
    car_intents = intents[ends[DRIVEN] : ends[CARS]]
    driven = actors[: ends[DRIVEN]]
    contacts = worlds.contacts[slot]
    lights = worlds.lights[slot]
    lines = worlds.lines[slot]
    way = worlds.ways[slot]
    listed_rows = worlds.listed_rows[slot]
    return OneWorld(status, actors, intents, contacts, lights, driven, cars, car_intents, lines, way, listed_rows)


@helper
def draw(status: np.void) -> float:
    """Return the world's next random number in [0, 1), from a linear congruential generator with Knuth's constants."""
    status["random"] = status["random"] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return (status["random"] >> np.uint64(11)) / 2.0**53
