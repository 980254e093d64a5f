#include <torch/extension.h>

__global__ void square(const float *numbers, float *squares) {
  squares[blockIdx.x] = numbers[blockIdx.x] * numbers[blockIdx.x];
}

torch::Tensor squares(torch::Tensor numbers) {
  auto result = torch::empty_like(numbers);
  square<<<numbers.numel(), 1>>>(numbers.data_ptr<float>(), result.data_ptr<float>());
  return result;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("squares", &squares); }
