"""The entry point of `python -m edgeosr`."""

from edgeosr.cli.main import main

raise SystemExit(main())
