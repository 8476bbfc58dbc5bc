"""`python -m pitjoin` is the `pitjoin` command."""

from pitjoin.commands import main

if __name__ == "__main__":
    main()
