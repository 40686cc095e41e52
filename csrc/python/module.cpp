// This file binds the native core to Python; salient/_native.pyi documents it. Each function checks
// its arrays with the GIL held, then releases it for the work.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "gather/caching.h"
#include "gather/extent_reader.h"
#include "gather/file_mapping.h"
#include "gather/gather.h"
#include "gather/quantised.h"
#include "index/id_table.h"
#include "index/indexing.h"
#include "index/links.h"
#include "pages.h"
#include "python/arrays.h"
#include "python/bound.h"
#include "python/converting.h"
#include "python/gil.h"
#include "python/layers.h"
#include "python/subgraphs.h"
#include "sample/leaping.h"
#include "sample/sampler.h"

namespace salient::python {
namespace {

using namespace nb::literals;

void gather(const std::vector<std::tuple<BoundStridedRows*, Input, Output>>& jobs, int threads) {
  std::vector<std::tuple<StridedRows*, Ids, std::byte*>> checked;
  for (const auto& [bound, rows, out] : jobs) {
    if (bound == nullptr || std::ssize(bytes(out)) != length(rows) * bound->source.row_bytes()) {
      throw nb::value_error("an output does not match its rows");
    }
    checked.emplace_back(&bound->source, ids(rows), bytes(out).data());
  }
  const ReleasedGil released;
  for (const auto& [source, rows, out] : checked) source->gather(rows, out, threads);
}

void bind_indexing(nb::module_& module) {
  nb::class_<BoundCsc>(module, "Csc")
      .def(nb::init<Input, Input, std::optional<Input>, int64_t>(), "offsets"_a, "sources"_a,
           "edge_ids"_a.none(), "num_sources"_a)
      .def("check", [](const BoundCsc& index) {
        const ReleasedGil released;
        index.csc.check();
      });
  module.def("first_descent", [](Input values) { return without_gil<first_descent>(ids(values)); });
  module.def("group_by_target", [](Input sources, Input targets, Output offsets,
                                   Output grouped_sources, Output edge_ids, int threads) {
    const int64_t size = length(sources);
    if (length(offsets) == 0) throw nb::value_error("offsets need at least one entry");
    without_gil<group_by_target>(ids(sources), ids(targets, size), contiguous<int64_t>(offsets),
                                 ids(grouped_sources, size), ids(edge_ids, size), threads);
  });
  module.def("order_by_time", [](const BoundCsc& index, Input times, bool by_source, Output sources,
                                 Output edge_ids, Output ordered_times, int threads) {
    const int64_t size = index.csc.sources.size();
    without_gil<order_by_time>(index.csc, ids(times, by_source ? index.csc.num_sources : size),
                               by_source, ids(sources, size), ids(edge_ids, size),
                               contiguous<int64_t>(ordered_times, size), threads);
  });
  module.def("accumulate_weights",
             [](const BoundCsc& index, Input values, Output totals, int threads) {
               const int64_t size = index.csc.sources.size();
               if (length(values) != size) throw nb::value_error("weights need one entry per edge");
               without_gil<accumulate_weights>(index.csc, weights(values),
                                               contiguous<double>(totals, size), threads);
             });
}

void bind_ids(nb::module_& module) {
  nb::class_<IdTable>(module, "IdTable")
      .def(nb::init<>())
      .def("__len__", &IdTable::size)
      .def_prop_ro("memory", &IdTable::memory)
      .def("look_up",
           [](IdTable& table, Input content, Input offsets, bool adds, Output out) {
             const Strings given{contiguous<const uint8_t>(content), ids(offsets, length(out) + 1)};
             const std::span<int64_t> numbers = contiguous<int64_t>(out);
             const ReleasedGil released;
             table.look_up(given, adds, numbers);
           })
      .def("strings", [](const IdTable& table) {
        auto [content, offsets] = table.strings();
        return std::pair(adopt(std::move(content)), adopt(std::move(offsets)));
      });
}

void bind_links(nb::module_& module) {
  module.def("find_links", [](const BoundCsc& index, Input sources, Input targets, Output found) {
    without_gil<find_links>(index.csc, links(sources, targets),
                            contiguous<bool>(found, length(sources)));
  });
  module.def("order_links", [](Input sources, Input targets, int64_t num_targets, bool distinct) {
    return adopt(without_gil<order_links>(links(sources, targets), num_targets, distinct));
  });
}

void bind_sampling(nb::module_& module) {
  nb::class_<BoundRelation>(module, "Relation")
      .def(nb::init<size_t, size_t, const BoundCsc&, std::vector<int64_t>, std::optional<Input>,
                    std::optional<std::pair<Input, Input>>>(),
           "source_type"_a, "target_type"_a, "index"_a, "fanouts"_a, "times"_a.none(),
           "weights"_a.none());
  nb::class_<Options>(module, "Options")
      .def(nb::init<size_t, bool, bool, bool, bool, bool, bool, std::optional<int64_t>, int64_t,
                    bool>(),
           nb::kw_only(), "hops"_a, "replace"_a, "labor"_a, "disjoint"_a, "induced"_a, "newest"_a,
           "strict_time"_a, "time_window"_a.none(), "max_size"_a, "layerwise"_a = false);
  nb::class_<BoundSampler>(module, "Sampler")
      .def(nb::init<const std::vector<int64_t>&, std::vector<BoundRelation>, const Options&>())
      .def("sample", &BoundSampler::sample, "seeds"_a, "seed_times"_a.none(), "excluded"_a,
           "random_key"_a, "cuts_last_hop"_a = false)
      .def("write", &BoundSampler::write, "nodes"_a, "edges"_a, "tree_labels"_a.none(),
           "neighbors"_a = nb::none());
  nb::class_<Leap>(module, "Leap")
      .def(nb::init<int64_t>())
      .def("write_states",
           [](const Leap& leap, uint64_t key, const std::vector<int64_t>& runs, Output out) {
             const std::span<uint64_t> states = contiguous<uint64_t>(out);
             const ReleasedGil released;
             leap.write_states(key, runs, states);
           });
}

void bind_slicing(nb::module_& module) {
  nb::class_<BoundStridedRows>(module, "StridedRows").def(nb::init<Input, size_t>());
  module.def("gather", &gather);
  module.def("move_rows", [](Input source, Input rows, Output out, Input positions, int threads) {
    if (source.ndim() != 2 || out.ndim() != 2 || source.shape(1) != out.shape(1) ||
        source.itemsize() != 1 || out.itemsize() != 1) {
      throw nb::value_error("expected two matrices of bytes, of one width");
    }
    without_gil<move_rows>(bytes(source), ids(rows), bytes(out), ids(positions, length(rows)),
                           static_cast<int64_t>(out.shape(1)), threads);
  });
  module.def("empty_pages", [](size_t size) { return adopt(Pages(size)); });
  module.def("restore_rows", [](Input codes, Input shifts, Input scales, Output out, int threads) {
    const int64_t size = length(codes), width = length(shifts);
    if (size > 0 && (width == 0 || size % width != 0)) throw nb::value_error("a row is not whole");
    without_gil<restore_rows>(contiguous<const int8_t>(codes), contiguous<const float>(shifts),
                              contiguous<const float>(scales, width),
                              contiguous<uint16_t>(out, size), threads);
  });
}

void bind_reading(nb::module_& module) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const std::system_error& error) {
      errno = error.code().value();
      PyErr_SetFromErrno(PyExc_OSError);
    }
  });
  module.def("map_file", [](int file, size_t size, bool writable, bool huge_pages) {
    return adopt(FileMapping(file, size, writable, huge_pages));
  });
  nb::class_<ExtentReader>(module, "ExtentReader")
      .def(nb::init<int, int, int64_t, int64_t>())
      .def_prop_ro("was_refused_a_queue", &ExtentReader::was_refused_a_queue)
      .def("read",
           [](ExtentReader& reader, Input begins, Input sizes, Input destinations, Output out) {
             const int64_t count = length(begins);
             const Extents extents{ids(begins), ids(sizes, count), ids(destinations, count)};
             const std::span<std::byte> target = bytes(out);
             const ReleasedGil released;
             const auto [bytes_read, reads] = reader.read(extents, target);
             return std::pair(bytes_read, reads);
           });
}

void bind_caching(nb::module_& module) {
  module.def("split_by_cache",
             [](Input slot_of, Input rows, Output slots, Output miss_positions, Output miss_ids) {
               const int64_t size = length(rows);
               return without_gil<split_by_cache>(ids(slot_of), ids(rows), ids(slots, size),
                                                  ids(miss_positions, size), ids(miss_ids, size));
             });
  module.def(
      "spread_draws", [](const BoundCsc& index, Input expanded, int64_t fanout, Output draws) {
        without_gil<spread_draws>(index.csc,
                                  contiguous<const double>(expanded, index.csc.num_targets()),
                                  fanout, contiguous<double>(draws, index.csc.num_sources));
      });
}

}  // namespace
}  // namespace salient::python

NB_MODULE(_native, module) {
  // Objects that a user's program still holds at exit are no leak worth a warning.
  nanobind::set_leak_warnings(false);
  salient::python::bind_indexing(module);
  salient::python::bind_ids(module);
  salient::python::bind_links(module);
  salient::python::bind_sampling(module);
  salient::python::bind_subgraphs(module);
  salient::python::bind_slicing(module);
  salient::python::bind_reading(module);
  salient::python::bind_caching(module);
  salient::python::bind_converting(module);
  salient::python::bind_layers(module);
}
