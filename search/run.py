"""`python -m search.run ARGS` is `khone run ARGS`."""

import sys

from search.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
