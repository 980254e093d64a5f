import cupy
import numpy


class LinearRegression:
    def fit(self, x, y):
        self.coef_ = cupy.asarray(x).result("regression", numpy.linalg.lstsq(x, y, rcond=None)[0])
        return self
