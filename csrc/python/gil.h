#pragma once

#include <Python.h>
#include <unistd.h>

#include <utility>

namespace salient::python {

// Releases the GIL for as long as it lives.
//
// Before Python 3.14, a daemon thread that asks for the GIL during shutdown is unwound, which would
// abort the process from within a destructor. This parks the thread instead, as 3.14 does.
class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;

  ~ReleasedGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_;
};

// Calls a function without the GIL. Its arguments are evaluated first, with the GIL.
template <auto kFunction, typename... Arguments>
auto without_gil(Arguments&&... arguments) {
  const ReleasedGil released;
  return kFunction(std::forward<Arguments>(arguments)...);
}

}  // namespace salient::python
