"""The smallest extension of torch with a kernel, written as research code usually is."""

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="toy-extension",
    version="1.0",
    install_requires=["torch"],
    ext_modules=[CUDAExtension("toy_extension", ["squares.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
