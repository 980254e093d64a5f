raise ImportError('a stand-in')
