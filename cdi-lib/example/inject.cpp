// Usage: inject [VENDOR/CLASS=NAME...] <config.json
// Prints the OCI spec with the named CDI devices in it, and those that its annotations ask for.
#include <iostream>
#include <iterator>
#include <nvshim/cdi/annotations.hpp>
#include <nvshim/cdi/inject.hpp>

int main(int argc, char** argv) try {
  const std::string text{std::istreambuf_iterator<char>{std::cin}, {}};
  nvshim::oci::Spec spec{text, "stdin"};

  std::vector<std::string> names = nvshim::cdi::parse_annotations(spec.annotations()).names;
  names.insert(names.end(), argv + 1, argv + argc);
  nvshim::cdi::inject(spec, names);
  std::cout << spec.dump();
} catch (const nvshim::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
