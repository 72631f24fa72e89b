"""`python -m avfs` is the `avfs` command."""

from avfs.cli.main import main

raise SystemExit(main())
