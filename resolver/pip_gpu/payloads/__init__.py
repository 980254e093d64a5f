"""Programs that run in another process, mostly the target's interpreter.

They import nothing from pip_gpu. Those for the target are written for Python 2.7 too, hence their type comments.
"""

import os

FOLDER = os.path.dirname(os.path.abspath(__file__))
