#include "cdi-lib/annotations.hpp"

#include "cdi-lib/names.hpp"
#include "common/error.hpp"

namespace nvshim::cdi {
namespace {

void check_annotated_name(std::string_view name, std::string_view key) {
  if (!parse_qualified_name(name))
    throw Error{fmt::format("invalid CDI device name {} in the annotation {}", printable(name),
                            printable(key)),
                Remedy{"write vendor/class=name, with only a comma between two names"}};
}

}  // namespace

std::string annotation_key(std::string_view plugin, std::string_view device_id) {
  std::string id{device_id};
  std::ranges::replace(id, '/', '_');
  std::string key = fmt::format("{}{}_{}", annotation_prefix, plugin, id);
  if (!is_valid_annotation_key(key))
    throw Error{fmt::format("invalid CDI annotation key {}", printable(key)),
                Remedy{"give a plugin and an id of up to 62 letters, digits and _ - . in all, "
                       "so that PLUGIN_ID starts and ends with a letter or a digit"}};
  return key;
}

void update_annotations(oci::StringMap& annotations, std::string_view plugin,
                        std::string_view device_id, const Strings& names) {
  const std::string key = annotation_key(plugin, device_id);
  if (names.empty())
    throw Error{fmt::format("the annotation {} would be empty", key), Remedy{"name a device"}};
  for (const std::string& name : names) check_annotated_name(name, key);
  if (!annotations.emplace(key, join(names, ",")).second)
    throw Error{fmt::format("the annotation {} is set already", key), Remedy{"use another id"}};
}

AnnotatedDevices parse_annotations(const oci::StringMap& annotations) {
  AnnotatedDevices requested;
  for (const auto& [key, value] : annotations) {
    if (!key.starts_with(annotation_prefix)) continue;
    requested.keys.push_back(key);
    for (const std::string_view name : split(value, ',')) {
      check_annotated_name(name, key);
      requested.names.emplace_back(name);
    }
  }
  return requested;
}

}  // namespace nvshim::cdi
