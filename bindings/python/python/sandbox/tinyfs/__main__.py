"""`python -m sandbox.tinyfs` is `sandbox fs`, which has the verbs and flags of TinyFS."""

import os
import sys

from .._binary import binary

os.execv(binary(), ["sandbox", "fs", *sys.argv[1:]])
