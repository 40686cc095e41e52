#pragma once

#include <nanobind/nanobind.h>

namespace salient::python {

void bind_layers(nanobind::module_& module);

}  // namespace salient::python
