"""With this folder on PYTHONPATH, the child process of the carla09 backend meets a stand-in instead of a server."""

import sys

if "coach_ext.carla.carla09.child" in sys.orig_argv:
    import stand_in_world

    stand_in_world.install()
