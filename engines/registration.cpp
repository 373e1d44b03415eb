#include "engines/registration.hpp"

namespace nvshim::engines {

Change register_with(const std::string& engine, const Registration& registration) {
  if (engine == "containerd") return register_with_containerd(registration);
  return engine == "crio" ? register_with_crio(registration) : register_with_docker(registration);
}

Change unregister_from(const std::string& engine, const Registration& registration) {
  if (engine == "containerd") return unregister_from_containerd(registration);
  return engine == "crio" ? unregister_from_crio(registration)
                          : unregister_from_docker(registration);
}

}  // namespace nvshim::engines
