"""The entry point of `python -m vchub`."""

from vchub.cli import main

raise SystemExit(main())
