// Answering the engine's calls.
#pragma once

#include "installer/nri/messages.hpp"
#include "installer/nri/plugin.hpp"

namespace nvshim::nri {

// A call that cannot be read gets an error status, which fails at most its own container.
Response answer(std::string_view request, const Settings& settings);

// Some engines accept the plugin and then ignore the devices that it names.
bool ignores_cdi_devices(const EngineVersion& engine);

}  // namespace nvshim::nri
