"""cuDF: a group-by."""

from smoke import expect_close, sample

MYPY = False
if MYPY:
    from typing import Any, Dict


def group_by(request):
    # type: (Dict[str, Any]) -> None
    """Sum three groups, and compare with NumPy."""
    import cupy

    cupy.cuda.Device(request["device"]).use()
    import cudf

    values = sample(60)
    frame = cudf.DataFrame({"key": [n % 3 for n in range(60)], "value": values})
    expect_close(frame.groupby("key", sort=True)["value"].sum().to_numpy(), values.reshape(20, 3).sum(axis=0))


CHECKS = [("cudf", "group-by", True, group_by)]
