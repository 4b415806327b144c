"""`python -m iidlp` is the `iidlp` command."""

import sys

from iidlp.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
