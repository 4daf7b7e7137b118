"""`python -m greycells` is the command line."""

from greycells.cli import main

main()
