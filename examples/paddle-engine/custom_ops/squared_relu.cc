#include <algorithm>
#include <vector>

#include "paddle/extension.h"

std::vector<paddle::Tensor> SquaredRelu(const paddle::Tensor& x) {
  auto out = paddle::empty_like(x);
  for (int64_t i = 0; i < x.numel(); ++i) {
    float positive = std::max(x.data<float>()[i], 0.0f);
    out.data<float>()[i] = positive * positive;
  }
  return {out};
}

PD_BUILD_OP(squared_relu).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(SquaredRelu));
