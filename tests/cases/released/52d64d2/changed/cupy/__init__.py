__version__ = '13.6.0'
build = 'cupy-cuda13x'

