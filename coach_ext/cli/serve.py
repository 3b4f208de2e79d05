"""Serve the built-in simulator over CARLA's protocol, so that CARLA's clients and evaluators run without a GPU."""

import argparse
import ipaddress

from coach_ext.cli.parser import Parser, path, whole_number
from coach_ext.core import console
from coach_ext.core.errors import InputError

_OLD_VERSION = "0.8"


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--carla",
        choices=(_OLD_VERSION, "0.9.15", "0.9.16"),
        default=_OLD_VERSION,
        metavar="VERSION",
        help="The version of the client: 0.8, which is the default, 0.9.15 or 0.9.16.",
    )
    add(
        "--town",
        default="Town01",
        help="The town that it begins with. The default is Town01. Under 0.8, the only other one is Town02.",
    )
    add("--port", type=whole_number(1, 65533), default=2000, help="The first of three ports. The default is 2000.")
    add("--host", default="127.0.0.1", help="The address to listen on. The default is 127.0.0.1.")
    add("--window", action="store_true", help="Under 0.9, show the spectator's view.")
    add(
        "--launcher",
        type=path,
        metavar="DIR",
        help="Under 0.9, write DIR/CarlaUE4.sh and end. CARLA_ROOT=DIR then serves tools that start CARLA themselves.",
    )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _serve_old_version(arguments: argparse.Namespace) -> None:
    from coach_ext.carla.carla08.server import serve
    from coach_ext.driving.roads.town import baked_town
    from coach_ext.loader.coach_spellings import town_name

    if arguments.window or arguments.launcher:
        raise InputError("--window and --launcher are for CARLA 0.9. Add --carla 0.9.15 or --carla 0.9.16.")
    serve(baked_town(town_name(arguments.town)), arguments.host, arguments.port)


def _write_launcher(arguments: argparse.Namespace) -> None:
    from coach_ext.carla.server09.launcher import write_launcher

    flags = ["--carla", arguments.carla, "--town", arguments.town, "--host", arguments.host]
    if arguments.window:
        flags.append("--window")
    script = write_launcher(arguments.launcher, flags, arguments.port)
    console.say(f"Wrote {script}. Set CARLA_ROOT to its folder. It starts the built-in simulator, and not CARLA.")


def run(arguments: argparse.Namespace) -> None:
    if not _is_loopback(arguments.host):
        console.warn(f"The protocol has no authentication: whoever can reach {arguments.host!r} can use this server.")
    if arguments.carla == _OLD_VERSION:
        _serve_old_version(arguments)
        return
    from coach_ext.carla.server09.listener import serve
    from coach_ext.carla.server09.maps import carla_map
    from coach_ext.carla.server09.wire import DIALECTS, CallError

    try:
        first_map = carla_map(arguments.town)
    except CallError as error:
        raise InputError(str(error)) from None
    if arguments.launcher:
        _write_launcher(arguments)
    else:
        serve(DIALECTS[arguments.carla], first_map, arguments.host, arguments.port, arguments.window)
