"""Serve the built-in simulator over CARLA 0.8's protocol, so that existing 0.8 agents run without a GPU."""

import argparse
import ipaddress

from coach_ext.cli.arguments import Parser, port_number
from coach_ext.core import console


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--town", default="Town01", help="Town01 (default) or Town02")
    parser.add_argument("--port", type=port_number, default=2000, help="the first of three (default: 2000)")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")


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
