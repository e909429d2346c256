"""The `tidelock` command."""

import os
import sys

from tidelock.server import BINARY


def main() -> None:
    os.execv(BINARY, [str(BINARY), *sys.argv[1:]])


if __name__ == "__main__":
    main()
