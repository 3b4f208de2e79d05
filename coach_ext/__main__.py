"""`python -m coach_ext` is the `coach` command."""

import sys

from coach_ext.cli.main import main

sys.exit(main())
