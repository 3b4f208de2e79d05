"""The functions behind the commands that drive and record."""
