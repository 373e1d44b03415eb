#include "cdi-lib/inject.hpp"

#include "cdi-lib/apply.hpp"

namespace nvshim::cdi {

void inject(oci::Spec& spec, const Strings& names, const Registry& registry) {
  std::vector<Definition> devices;
  Strings unresolvable;
  Strings causes;
  for (const std::string& name : names) {
    const auto parsed = parse_qualified_name(name);
    const Lookup found = parsed ? registry.find(*parsed) : Lookup{};
    if (found.resolved()) {
      devices.push_back(found.winning.front());
      continue;
    }
    std::string cause = parsed ? "no spec file defines it" : "it is not vendor/class=name";
    if (!found.winning.empty())
      cause = fmt::format("both {} and {} define it", printable(found.winning[0].file->path),
                          printable(found.winning[1].file->path));
    unresolvable.push_back(name);
    causes.push_back(fmt::format("{} ({})", printable(name), cause));
  }
  if (!unresolvable.empty()) {
    std::string message = "unresolvable CDI devices " + summarize(causes);
    if (!registry.rejected().empty()) message += "; skipped " + summarize(registry.rejected());
    throw UnresolvableDevices{Error{message, Remedy{"correct the names or the spec files"}},
                              std::move(unresolvable)};
  }

  Edits edits;
  for (const Contribution& contribution : collect_edits(devices)) edits.append(contribution.edits);
  // A missing device node is found only after earlier edits are made, so they go into a copy.
  oci::Spec edited{spec};
  cdi::apply(edits, edited);
  spec = std::move(edited);
}

}  // namespace nvshim::cdi
