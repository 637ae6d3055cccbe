import sys

from tests.launch.commands import LAUNCH

# The launchers are scripts that import their neighbours by plain name.
sys.path.insert(0, str(LAUNCH))
