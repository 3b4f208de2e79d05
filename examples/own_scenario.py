"""A scenario of one's own, on the routes of own_scenario.xml. It is scored, filmed and recorded.

python examples/own_scenario.py

The commands take the same file:

coach benchmark pretrained --suite examples/own_scenario.xml --scenario-types examples/own_scenario.py -o results
"""

from pathlib import Path

import coach_ext as coach


class StepsOutFromBehindVan(coach.Scenario):
    """A van stands on the pavement, and a pedestrian steps out from behind it just before the car arrives."""

    #: A route file may give other values for these three.
    distance: float = 35.0
    walking_speed: float = 1.8
    notice: float = 2.5

    def place(self):
        """Runs once, when the route is planned."""
        self.spot = self.ahead(self.distance)
        if self.spot.is_in_junction:
            raise coach.NoPlaceError("the van would stand in a junction")

    def prepare(self, stage):
        """Runs while the car is still far away, so that nothing appears before its eyes."""
        kerb = self.spot.pose.moved(right_m=self.spot.width_m / 2)
        stage.add("vehicle.mercedes.sprinter", kerb.moved(right_m=1.4))
        self.walker = stage.add("walker", kerb.moved(ahead_m=4.0, right_m=1.4, turn=-1.57))

    def play(self, stage):
        """Begins at the trigger. Each `yield` lets one step pass."""
        yield from stage.until_near(self.walker.pose, metres=12, seconds=self.notice)
        # Drawing from the stage's generator makes each seed's episode another, and each the same again.
        speed_mps = self.walking_speed * stage.random.uniform(0.9, 1.1)
        yield from stage.cross(self.walker, length_m=11, speed_mps=speed_mps)


def main(folder):
    routes = Path(__file__).with_suffix(".xml")
    coach.benchmark("expert", routes, folder / "expert")
    coach.benchmark("blind_expert", routes, folder / "blind_expert")
    coach.watch(folder / "blind_expert", folder / "collision.mp4", routes=["street"], from_s=3, to_s=9)
    return coach.collect(output=folder / "dataset", failures=folder / "blind_expert")


if __name__ == "__main__":
    main(Path("own_scenario"))
