"""Serve the built-in simulator over CARLA 0.8's protocol, so that existing 0.8 agents run without a GPU."""

import argparse
import ipaddress

from coach_ext.cli.parser import Parser, whole_number
from coach_ext.core import console


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("--town", default="Town01", help="Town01, which is the default, or Town02.")
    add("--port", type=whole_number(1, 65533), default=2000, help="The first of three ports. The default is 2000.")
    add("--host", default="127.0.0.1", help="The address to listen on. The default is 127.0.0.1.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def run(arguments: argparse.Namespace) -> None:
    from coach_ext.carla.carla08.server import serve
    from coach_ext.driving.roads.town import baked_town
    from coach_ext.loader.coach_spellings import town_name

    town = baked_town(town_name(arguments.town))
    if not _is_loopback(arguments.host):
        console.warn(f"The protocol has no authentication: whoever can reach {arguments.host!r} can use this server.")
    serve(town, arguments.host, arguments.port)
