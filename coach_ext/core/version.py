"""The release number, recorded in everything that is stored."""

VERSION = "0.3.0"
