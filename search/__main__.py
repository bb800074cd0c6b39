"""`python -m search VERB` is `khone VERB`."""

from search.cli import main

main()
