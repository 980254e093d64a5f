from types import SimpleNamespace

import cupy
import numpy
from simulation import computed


class DataFrame:
    def __init__(self, columns):
        self.columns = columns

    def groupby(self, key, sort):
        groups = numpy.unique(self.columns[key], return_inverse=True)[1]
        return {name: GroupedColumn(groups, values) for name, values in self.columns.items()}


class GroupedColumn:
    def __init__(self, groups, values):
        self.groups, self.values = groups, values

    def sum(self):
        sums = computed("group-by", numpy.bincount(self.groups, self.values), cupy.Device.current)
        return SimpleNamespace(to_numpy=lambda: sums)
