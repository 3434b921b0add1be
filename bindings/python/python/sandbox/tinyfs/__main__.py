"""`python -m sandbox.tinyfs`"""

import sys

from .cli import main

sys.exit(main())
