// Writing a spec file's text.
#pragma once

#include <string>

#include "cdi-lib/spec.hpp"

namespace nvshim::cdi {

enum class Format { yaml, json };

// Throws if the spec is invalid, or if the text would not read back as the same spec.
std::string format_spec(const Spec& spec, Format format);

}  // namespace nvshim::cdi
