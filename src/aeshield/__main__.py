"""`python -m aeshield`."""

import sys

from aeshield.cli import main

sys.exit(main())
