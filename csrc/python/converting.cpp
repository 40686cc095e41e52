// This file binds the converter's loops. Their ids are the converter's own, and are trusted.

#include "python/converting.h"

#include "convert/plain_numbers.h"
#include "convert/voting.h"
#include "python/arrays.h"
#include "python/bound.h"
#include "python/gil.h"

namespace salient::python {
namespace {

Parts parts(const Input& kinds, const Output& owners, int64_t count) {
  return {contiguous<const int16_t>(kinds), contiguous<int16_t>(owners, length(kinds)), count};
}

}  // namespace

void bind_converting(nb::module_& module) {
  module.def("parse_plain", [](Input content, int64_t width, Output values) {
    const auto text = contiguous<const uint8_t>(content);
    if (values.dtype() == nb::dtype<float>()) {
      return without_gil<parse_plain<float>>(text, width, contiguous<float>(values));
    }
    return without_gil<parse_plain<int64_t>>(text, width, contiguous<int64_t>(values));
  });
  module.def("choose_voters", [](const BoundCsc& index, int64_t first_target, int64_t each,
                                 int64_t shift, double phase, Output out) {
    without_gil<choose_voters>(index.csc, first_target, each, shift, phase,
                               contiguous<int64_t>(out));
  });
  module.def("vote_on_clusters",
             [](Input voters, int64_t rows, int64_t first, int64_t sweep, int64_t cap, bool is_last,
                Output labels, Output sizes, Output has_voters) {
               const Clusters clusters{ids(labels), contiguous<int32_t>(sizes, length(labels)),
                                       contiguous<bool>(has_voters, length(labels))};
               without_gil<vote_on_clusters>(Voters{contiguous<const int64_t>(voters), rows, first},
                                             sweep, cap, is_last, clusters);
             });
  module.def("deal_clusters", [](Input members, Input bounds, Input voters, Input labels,
                                 Input kinds, Output owners, int64_t count, Output room) {
    without_gil<deal_clusters>(ids(members), ids(bounds), ids(voters), ids(labels),
                               parts(kinds, owners, count), contiguous<int64_t>(room));
  });
  module.def("vote_on_parts",
             [](Input voters, int64_t rows, int64_t first, Input kinds, Output owners,
                int64_t count, Output loads, Input least, Input most) {
               without_gil<vote_on_parts>(Voters{contiguous<const int64_t>(voters), rows, first},
                                          parts(kinds, owners, count), contiguous<int64_t>(loads),
                                          ids(least), ids(most));
             });
}

}  // namespace salient::python
