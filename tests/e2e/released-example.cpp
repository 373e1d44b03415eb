// The example of release 0.1.0, unchanged. It must keep building against the installed library.
// inject vendor/class=name... <config.json: prints the OCI spec with those CDI devices in it.
#include <iostream>
#include <iterator>

#include "cdi-lib/apply.hpp"
#include "cdi-lib/registry.hpp"
#include "common/error.hpp"

using namespace nvshim;

int main(int argc, char** argv) try {
  const auto registry = cdi::Registry::scan({"/etc/cdi", "/var/run/cdi"});
  for (const std::string& why : registry.rejected()) std::cerr << "skipping " << why << '\n';

  std::vector<cdi::Definition> devices;
  for (const std::string& word : Strings(argv + 1, argv + argc)) {
    const auto name = cdi::parse_qualified_name(word);
    const cdi::Lookup found = name ? registry.find(*name) : cdi::Lookup{};
    if (!found.resolved()) throw Error{"unresolvable CDI device " + printable(word)};
    devices.push_back(found.winning.front());
  }

  oci::Spec spec{std::string{std::istreambuf_iterator<char>{std::cin}, {}}, "stdin"};
  for (const cdi::Contribution& share : cdi::collect_edits(devices)) cdi::apply(share.edits, spec);
  std::cout << spec.dump() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
