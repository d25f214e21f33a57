"""`python -m fanfuse`"""

import sys

from fanfuse.cli import main

if __name__ == "__main__":
    sys.exit(main())
