cmake_minimum_required(VERSION 3.18)
project(salient LANGUAGES CXX)

option(SALIENT_WERROR "Treat compiler warnings as errors" OFF)
set(SALIENT_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize names them")

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)
if(NOT SKBUILD)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)

# NOMINSIZE: nanobind would otherwise optimise for size.
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS
  csrc/convert/voting.cpp
  csrc/gather/caching.cpp
  csrc/gather/extent_reader.cpp
  csrc/gather/gather.cpp
  csrc/gather/quantised.cpp
  csrc/gather/read_queue.cpp
  csrc/index/id_table.cpp
  csrc/index/indexing.cpp
  csrc/index/links.cpp
  csrc/layers/aggregation.cpp
  csrc/layers/attention.cpp
  csrc/layers/heads.cpp
  csrc/pages.cpp
  csrc/python/converting.cpp
  csrc/python/layers.cpp
  csrc/python/module.cpp
  csrc/python/subgraphs.cpp
  csrc/sample/hgt.cpp
  csrc/sample/inducer.cpp
  csrc/sample/leaping.cpp
  csrc/sample/lottery.cpp
  csrc/sample/node_choice.cpp
  csrc/sample/node_set.cpp
  csrc/sample/sampler.cpp)
target_include_directories(_native PRIVATE csrc)
target_compile_features(_native PRIVATE cxx_std_20)
target_compile_options(_native PRIVATE
  -Wall -Wextra -Wpedantic -Wconversion -Wsign-conversion $<$<BOOL:${SALIENT_WERROR}>:-Werror>)
# No fused multiply-add, so that every processor rounds alike; no traps, so that selects vectorise.
set_source_files_properties(csrc/layers/aggregation.cpp csrc/layers/attention.cpp csrc/layers/heads.cpp
  PROPERTIES COMPILE_OPTIONS "-ffp-contract=off;-fno-trapping-math")
target_link_libraries(_native PRIVATE Threads::Threads)
if(SALIENT_SANITIZE)
  target_compile_options(_native PRIVATE
    -fsanitize=${SALIENT_SANITIZE} -fno-sanitize-recover=all -g1)
  target_compile_definitions(_native PRIVATE _GLIBCXX_ASSERTIONS)
  target_link_options(_native PRIVATE -fsanitize=${SALIENT_SANITIZE})
  # Without optimisation, parsing headers is most of the build.
  target_precompile_headers(_native PRIVATE <algorithm> <cmath> <future> <sstream> <vector>)
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()

install(TARGETS _native LIBRARY DESTINATION salient)
