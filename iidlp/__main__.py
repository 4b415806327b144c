"""`python -m iidlp` is the `iidlp` command."""

import sys

from iidlp.host import plugins

if __name__ == "__main__":
    plugins.leave_current_folder()  # before a file there can stand in for a library
    from iidlp.cli.main import main

    sys.exit(main())
