#pragma once

#include <nanobind/nanobind.h>

namespace salient::python {

void bind_subgraphs(nanobind::module_& module);

}  // namespace salient::python
