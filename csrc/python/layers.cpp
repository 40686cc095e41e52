// This file binds the layers' kernels, which the loader's aggregation uses too.

#include "python/layers.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <optional>
#include <tuple>
#include <utility>

#include "layers/aggregation.h"
#include "layers/attention.h"
#include "layers/heads.h"
#include "layers/vectors.h"
#include "python/arrays.h"
#include "python/gil.h"

namespace salient::python {
namespace {

using namespace nb::literals;
using Mask = std::tuple<uint64_t, uint32_t, float>;

template <typename Array>
Encoding encoding_of(const Array& array) {
  constexpr nb::dlpack::dtype kFloat16{static_cast<uint8_t>(nb::dlpack::dtype_code::Float), 16, 1};
  if (array.dtype() == nb::dtype<float>()) return Encoding::kFloat32;
  if (array.dtype() == kFloat16) return Encoding::kFloat16;
  if (array.dtype() == nb::dtype<int16_t>()) return Encoding::kBfloat16;
  if (array.dtype() == nb::dtype<int8_t>() && Array::ReadOnly) return Encoding::kInt8;
  throw nb::type_error("unexpected array dtype");
}

template <typename Array>
auto matrix(const Array& array, const std::optional<Input>& scales = {}) {
  using Byte = std::conditional_t<Array::ReadOnly, const std::byte, std::byte>;
  if (array.ndim() != 2 || (array.size() > 0 && array.shape(1) > 1 && array.stride(1) != 1)) {
    throw nb::value_error("expected a matrix with contiguous rows");
  }
  const auto item = static_cast<int64_t>(array.itemsize());
  const auto width = static_cast<int64_t>(array.shape(1));
  const Encoding encoding = encoding_of(array);
  if ((encoding == Encoding::kInt8) != scales.has_value()) {
    throw nb::value_error("int8 rows, and no others, need scales");
  }
  return BasicMatrix<Byte>{static_cast<Byte*>(array.data()),
                           static_cast<int64_t>(array.shape(0)),
                           width,
                           array.stride(0) * item,
                           item,
                           encoding,
                           scales ? contiguous<const float>(*scales, 2 * width).data() : nullptr};
}

Dropout dropout(const Mask& mask) {
  const auto [seed, threshold, scale] = mask;
  return {seed, threshold, scale};
}

Attention attention(const Input& x, const Input& sources, const Input& bounds, int64_t heads,
                    const Input& as_source, const Input& as_target, float slope, const Mask& mask) {
  return {matrix(x),
          {ids(sources), ids(bounds)},
          heads,
          contiguous<const float>(as_source),
          contiguous<const float>(as_target),
          slope,
          dropout(mask)};
}

using ActivationArguments = std::tuple<float, Mask, std::optional<Input>>;
using AttentionArguments = std::tuple<Input, Input, Input, int64_t, Input, Input, float, Mask>;

}  // namespace

void bind_layers(nb::module_& module) {
  module.def(
      "aggregate",
      [](Input x, std::optional<std::pair<Input, Input>> neighbors, Output out, int threads,
         bool mean, std::optional<Input> scales, std::optional<Input> weights,
         std::optional<Input> added, std::optional<ActivationArguments> activation,
         std::optional<Input> gate) {
        Aggregation job;
        job.x = matrix(x, scales);
        job.is_mean = mean;
        if (neighbors) job.neighbors = {ids(neighbors->first), ids(neighbors->second)};
        if (weights) job.weights = contiguous<const float>(*weights);
        if (added) job.added = matrix(*added);
        if (activation) {
          const auto& [slope, mask, row_ids] = *activation;
          job.activation = {slope, dropout(mask), row_ids ? ids(*row_ids) : Ids()};
        }
        if (gate) job.gate = matrix(*gate);
        const MutableMatrix target = matrix(out);
        const ReleasedGil released;
        aggregate(job, target, threads);
      },
      "x"_a, "neighbors"_a.none(), "out"_a, "threads"_a, nb::kw_only(), "mean"_a = false,
      "scales"_a = nb::none(), "weights"_a = nb::none(), "added"_a = nb::none(),
      "activation"_a = nb::none(), "gate"_a = nb::none());
  module.def("attend",
             [](const AttentionArguments& given, Output out, Output log_totals, int threads) {
               without_gil<attend>(std::apply(attention, given), matrix(out),
                                   contiguous<float>(log_totals), threads);
             });
  module.def("attend_backward", [](const AttentionArguments& given, Input out, Input log_totals,
                                   Input grad_output, Output weights, Output of_scores,
                                   Output of_targets, int threads) {
    const AttentionGradients gradients{contiguous<float>(weights), contiguous<float>(of_scores),
                                       contiguous<float>(of_targets)};
    without_gil<attend_backward>(std::apply(attention, given), matrix(out),
                                 contiguous<const float>(log_totals), matrix(grad_output),
                                 gradients, threads);
  });
  module.def(
      "sum_by_head",
      [](Input x, Input sources, Input bounds, int64_t heads, Input weights,
         std::optional<Input> order, Output out, int threads) {
        const HeadWeights given{heads, contiguous<const float>(weights),
                                order ? ids(*order) : Ids()};
        without_gil<sum_by_head>(matrix(x), Neighbors{ids(sources), ids(bounds)}, given,
                                 matrix(out), threads);
      },
      "x"_a, "sources"_a, "bounds"_a, "heads"_a, "weights"_a, "order"_a.none(), "out"_a,
      "threads"_a);
  module.def("dot_by_head", [](Input x, Input sources, Input y, Input targets, int64_t heads,
                               Output out, int threads) {
    without_gil<dot_by_head>(matrix(x), ids(sources), matrix(y), ids(targets), heads,
                             contiguous<float>(out), threads);
  });
  module.def("limit_vectors", [](int bits) { most_vector_bits = bits; });
}

}  // namespace salient::python
