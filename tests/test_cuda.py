import pytest

from pip_gpu.model.cuda import Support, driver_at_least, numbers, nvrtc_support, parse_arch, parse_arch_flags


@pytest.mark.parametrize(
    ("flags", "gpu", "cuda", "expected"),
    [
        ("sm_60", "6.1", "12.6", Support.NATIVE),
        ("sm_61", "6.0", "12.6", Support.NONE),
        ("sm_80 sm_86", "8.9", "12.6", Support.NATIVE),
        ("sm_90", "12.0", "12.6", Support.NONE),
        ("sm_100", "10.3", "13.0", Support.NATIVE),
        ("sm_100a", "10.3", "13.0", Support.NONE),
        ("sm_100f", "10.3", "13.0", Support.NATIVE),
        ("compute_90", "12.0", "12.6", Support.JIT),
        ("compute_90a", "12.0", "12.6", Support.NONE),
        ("compute_100f", "12.0", "13.0", Support.NONE),
        ("compute_120", "9.0", "13.0", Support.NONE),
        ("sm_50 sm_52", "5.3", "10.2", Support.NONE),
        ("sm_72", "7.5", "11.8", Support.NONE),
        ("sm_87", "8.9", "12.6", Support.NONE),
        ("sm_80 sm_86", "8.7", "13.0", Support.NONE),
        ("sm_80", "8.7", "13.2", Support.NATIVE),
        ("sm_101", "11.0", "12.9", Support.NATIVE),
        ("sm_100", "11.0", "13.0", Support.NONE),
        ("sm_101", "10.3", "12.9", Support.NONE),
    ],
)
def test_which_code_runs_where(flags, gpu, cuda, expected):
    assert parse_arch_flags(flags.split()).support(numbers(gpu), numbers(cuda)) is expected


def test_nvrtc_has_holes_and_a_top():
    known = tuple(map(parse_arch, ("50", "90", "100", "120")))
    assert nvrtc_support(known, (10, 3), True) is Support.NONE
    assert nvrtc_support(known, (12, 1), True) is Support.NATIVE
    assert nvrtc_support(known, (13, 0), True) is Support.NONE
    assert nvrtc_support(known, (13, 0), False) is Support.JIT


def test_drivers_compare_as_numbers_and_a_branch_means_its_last_release():
    assert driver_at_least("450.102.04", "450.80.02")
    assert not driver_at_least("450.51.05", "450.80.02")
    assert driver_at_least("450", "450.80.02")
    assert driver_at_least("1000.1", "580")
