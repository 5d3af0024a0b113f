"""The entry point of the `rfwarden` command."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["watch"] and "-" in sys.argv:
        from rfwarden.live.stdin import read_early

        read_early()
    from rfwarden import cli

    cli.main()


if __name__ == "__main__":
    main()
