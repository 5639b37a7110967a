import sys

from aeshield.pipeline.entry import main

main(*sys.argv[1:])
