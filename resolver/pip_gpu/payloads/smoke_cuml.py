"""cuML: a linear regression."""

from smoke import expect_close, sample

MYPY = False
if MYPY:
    from typing import Any, Dict


def regression(request):
    # type: (Dict[str, Any]) -> None
    """Fit a model, which must find the weights that the data were made with."""
    import cupy

    cupy.cuda.Device(request["device"]).use()
    import cuml

    x, weights = sample(50, 3), sample(3)
    expect_close(cupy.asnumpy(cuml.LinearRegression().fit(x, x.dot(weights)).coef_), weights, 1e-2)


CHECKS = [("cuml", "regression", True, regression)]
