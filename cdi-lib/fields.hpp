// Private to cdi-lib: the name that each member has in a spec file, in the order of writing.
#pragma once

#include <tuple>
#include <utility>

#include "cdi-lib/spec.hpp"

namespace nvshim::cdi {

// A pair is a name and a pointer to a member. A type that is not a mapping has no specialization.
template <typename Struct>
inline constexpr std::tuple<> fields;
template <typename Struct>
concept Mapping = (std::tuple_size_v<decltype(fields<Struct>)> != 0);

template <>
inline constexpr std::tuple fields<DeviceNode>{std::pair{"path", &DeviceNode::path},
                                               std::pair{"hostPath", &DeviceNode::host_path},
                                               std::pair{"type", &DeviceNode::type},
                                               std::pair{"major", &DeviceNode::major},
                                               std::pair{"minor", &DeviceNode::minor},
                                               std::pair{"fileMode", &DeviceNode::file_mode},
                                               std::pair{"permissions", &DeviceNode::permissions},
                                               std::pair{"uid", &DeviceNode::uid},
                                               std::pair{"gid", &DeviceNode::gid}};

template <>
inline constexpr std::tuple fields<NetDevice>{
    std::pair{"hostInterfaceName", &NetDevice::host_interface_name},
    std::pair{"name", &NetDevice::name}};

template <>
inline constexpr std::tuple fields<Mount>{
    std::pair{"hostPath", &Mount::host_path}, std::pair{"containerPath", &Mount::container_path},
    std::pair{"options", &Mount::options}, std::pair{"type", &Mount::type}};

template <>
inline constexpr std::tuple fields<Hook>{
    std::pair{"hookName", &Hook::stage}, std::pair{"path", &Hook::path},
    std::pair{"args", &Hook::args}, std::pair{"env", &Hook::env},
    std::pair{"timeout", &Hook::timeout}};

template <>
inline constexpr std::tuple fields<IntelRdt>{
    std::pair{"closID", &IntelRdt::clos_id},
    std::pair{"l3CacheSchema", &IntelRdt::l3_cache_schema},
    std::pair{"memBwSchema", &IntelRdt::mem_bw_schema},
    std::pair{"schemata", &IntelRdt::schemata},
    std::pair{"enableCMT", &IntelRdt::enable_cmt},
    std::pair{"enableMBM", &IntelRdt::enable_mbm},
    std::pair{"enableMonitoring", &IntelRdt::enable_monitoring}};

template <>
inline constexpr std::tuple fields<Edits>{std::pair{"env", &Edits::env},
                                          std::pair{"deviceNodes", &Edits::device_nodes},
                                          std::pair{"netDevices", &Edits::net_devices},
                                          std::pair{"hooks", &Edits::hooks},
                                          std::pair{"mounts", &Edits::mounts},
                                          std::pair{"intelRdt", &Edits::intel_rdt},
                                          std::pair{"additionalGids", &Edits::additional_gids}};

template <>
inline constexpr std::tuple fields<Device>{std::pair{"name", &Device::name},
                                           std::pair{"annotations", &Device::annotations},
                                           std::pair{"containerEdits", &Device::edits}};

template <>
inline constexpr std::tuple fields<Spec>{
    std::pair{"cdiVersion", &Spec::version}, std::pair{"kind", &Spec::kind},
    std::pair{"annotations", &Spec::annotations}, std::pair{"devices", &Spec::devices},
    std::pair{"containerEdits", &Spec::edits}};

}  // namespace nvshim::cdi
