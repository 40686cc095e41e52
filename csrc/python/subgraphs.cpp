// This file binds the samplers that choose a batch's nodes, and then take the edges among them.

#include "python/subgraphs.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "python/arrays.h"
#include "python/bound.h"
#include "python/gil.h"
#include "sample/hgt.h"
#include "sample/inducer.h"
#include "sample/node_choice.h"

namespace salient::python {
namespace {

struct BoundInducer {
  BoundInducer(const BoundCsc& index, int64_t max_size)
      : arrays(index.arrays), inducer(index.csc, max_size) {}

  std::vector<Input> arrays;
  Inducer inducer;
};

void write(const EdgeSet& edges, Output sources, Output targets, Output edge_ids) {
  const EdgeDestination destination{ids(sources), ids(targets), ids(edge_ids)};
  const ReleasedGil released;
  edges.write(0, edges.sources.size(), destination);
}

void bind_choosing(nb::module_& module) {
  module.def("walk_nodes", [](const BoundCsc& index, int64_t count, int64_t length, uint64_t key) {
    return adopt(without_gil<walk_nodes>(index.csc, count, length, Random(key)));
  });
  module.def("edge_sources", [](const BoundCsc& index, int64_t count, uint64_t key) {
    return adopt(without_gil<edge_sources>(index.csc, count, Random(key)));
  });
  module.def("edge_ends", [](const BoundCsc& outgoing, const BoundCsc& incoming, Input totals,
                             int64_t count, uint64_t key) {
    return adopt(without_gil<edge_ends>(outgoing.csc, incoming.csc,
                                        contiguous<const double>(totals), count, Random(key)));
  });
  module.def("neighborhoods", [](const BoundCsc& index, Input seeds, int64_t depth, int64_t fanout,
                                 bool replace, int64_t max_size, uint64_t key) {
    auto [nodes, bounds, roots] = without_gil<neighborhoods>(
        index.csc, ids(seeds), depth, Fanout{fanout, replace}, max_size, Random(key));
    return std::tuple(adopt(std::move(nodes)), adopt(std::move(bounds)), adopt(std::move(roots)));
  });
}

void bind_hgt(nb::module_& module) {
  nb::class_<HgtSample>(module, "HgtSample")
      .def("nodes", [](const HgtSample& sample,
                       size_t type) { return adopt(std::vector<int64_t>(sample.nodes.at(type))); })
      .def("num_edges", [](const HgtSample& sample,
                           size_t relation) { return sample.edges.at(relation).sources.size(); })
      .def("write",
           [](const HgtSample& sample, size_t relation, Output sources, Output targets,
              Output edge_ids) { write(sample.edges.at(relation), sources, targets, edge_ids); });
  module.def("sample_hgt",
             [](const std::vector<int64_t>& num_nodes, const std::vector<BoundRelation>& bound,
                const std::vector<std::vector<int64_t>>& counts, size_t seed_type, Input seeds,
                uint64_t key) {
               std::vector<Relation> relations;
               for (const BoundRelation& relation : bound) relations.push_back(relation.relation);
               const Request::Seeds given{seed_type, ids(seeds)};
               const ReleasedGil released;
               return std::make_unique<HgtSample>(
                   sample_hgt(num_nodes, relations, counts, given, Random(key)));
             });
}

}  // namespace

void bind_subgraphs(nb::module_& module) {
  bind_choosing(module);
  bind_hgt(module);
  nb::class_<BoundInducer>(module, "Inducer")
      .def(nb::init<const BoundCsc&, int64_t>())
      .def("induce",
           [](BoundInducer& bound, Input nodes, Input bounds, bool sorts) {
             const Ids given = ids(nodes);
             const auto limits = contiguous<const int64_t>(bounds);
             const ReleasedGil released;
             bound.inducer.induce(given, limits, sorts);
             return bound.inducer.edges().sources.size();
           })
      .def("write", [](const BoundInducer& bound, Output sources, Output targets, Output edge_ids) {
        write(bound.inducer.edges(), sources, targets, edge_ids);
      });
}

}  // namespace salient::python
