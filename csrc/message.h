#pragma once

#include <sstream>
#include <string>

namespace salient {

// Joins the parts of an error message. By value and out of line, so as not to slow the loops that
// may fail.
template <typename... Parts>
[[gnu::cold, gnu::noinline]] std::string message(Parts... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

}  // namespace salient
