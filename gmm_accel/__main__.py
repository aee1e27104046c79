"""``python -m gmm_accel``, which is the ``gmm-accel`` command."""

import sys

from ._cli import main

if __name__ == "__main__":
    sys.exit(main())
