<?xml version="1.0" encoding="UTF-8"?>
<!-- Two routes for own_scenario.py, in the format of the CARLA Leaderboard 2.x. Places are CARLA's, in metres. -->
<routes>
  <route id="street" town="Town01">
    <weathers>
      <weather route_percentage="0" cloudiness="10" sun_altitude_angle="55"/>
    </weathers>
    <waypoints>
      <position x="110" y="133.5" z="0"/>
      <position x="200" y="133.5" z="0"/>
    </waypoints>
    <scenarios>
      <scenario name="van" type="StepsOutFromBehindVan">
        <trigger_point x="120" y="133.5" z="0" yaw="0"/>
      </scenario>
    </scenarios>
  </route>
  <route id="rainy_street" town="Town01">
    <weathers>
      <weather route_percentage="0" cloudiness="90" precipitation="60" precipitation_deposits="60" sun_altitude_angle="13"/>
    </weathers>
    <waypoints>
      <position x="300" y="129.5" z="0"/>
      <position x="200" y="129.5" z="0"/>
    </waypoints>
    <scenarios>
      <scenario name="quick" type="StepsOutFromBehindVan">
        <trigger_point x="290" y="129.5" z="0" yaw="180"/>
        <distance value="45"/>
        <walking_speed value="2.2"/>
        <notice value="2.0"/>
      </scenario>
    </scenarios>
  </route>
</routes>
