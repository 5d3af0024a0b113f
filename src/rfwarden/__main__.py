"""The entry point of the `rfwarden` command."""

import atexit
import gc
import sys

import rfwarden


def main() -> None:
    if sys.argv[1:] == ["--version"]:  # without loading the commands
        print("rfwarden", rfwarden.__version__)
        return
    may_read_a_pipe = any(each == "-" or each.startswith("--config") for each in sys.argv)
    if sys.argv[1:2] == ["watch"] and may_read_a_pipe and sys.platform != "win32":
        from rfwarden.live.stdin import read_early

        read_early()
    # Numba's heap is large, and collecting it costs a tenth of a cold scan: in imports, and again on exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    from rfwarden import cli

    cli.main()


if __name__ == "__main__":
    main()
