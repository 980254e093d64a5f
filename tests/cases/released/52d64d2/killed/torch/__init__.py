from torch import version
__version__ = '2.14.2'
open('/srv/demo/reached', 'w').close(); import time; time.sleep(300)
