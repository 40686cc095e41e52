#pragma once

#include <sstream>
#include <string>

namespace salient {

// Joins the pieces of an error message. It takes them by value and is never inlined, so as not to
// slow the loops that may fail.
template <typename... Parts>
[[gnu::cold, gnu::noinline]] std::string message(Parts... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

}  // namespace salient
