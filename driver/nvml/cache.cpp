#include "driver/nvml/cache.hpp"

#include "common/log.hpp"

namespace nvshim::driver {
namespace {

// Both records start with a heading. An answer has a checksum line and then the probe's output.
constexpr const char* answer_record = "nvml";
constexpr const char* nvml_stall_record = "stalled-nvml";
// A failure that comes sooner is cheap to meet again, and may be cured at any moment.
constexpr std::chrono::seconds slow_failure{10};

// Damage that leaves the JSON valid could otherwise hand out the wrong GPU.
std::string checksum(std::string_view answer) {
  return std::to_string(std::hash<std::string_view>{}(answer));
}

Error error_of_stall(const Record& stall) {
  return Error{stall.text + ", as an earlier start found",
               Remedy{"check that `nvidia-smi -L` works on the host, and look in dmesg; NVML is "
                      "tried again after a minute"}};
}

}  // namespace

NvmlCache::NvmlCache(std::string library, const std::string& driver_state, Options options)
    : library_{std::move(library)}, options_{std::move(options)} {
  const std::string boot =
      read_file_if_present("/proc/sys/kernel/random/boot_id", 100).value_or("");
  // The first word is the format.
  heading_ = fmt::format("3 {} {} {}\n", trim(boot), printable(library_), driver_state);
}

std::vector<NvmlReport> NvmlCache::saved() const {
  std::vector<NvmlReport> reports;
  for (const Record& record : read_records(answer_record)) {
    if (!record.text.starts_with(heading_)) continue;
    try {
      const auto body = cut(std::string_view{record.text}.substr(heading_.size()), "\n");
      if (!body || body->first != checksum(body->second)) throw Error{"it is damaged"};
      NvmlReport report = parse_nvml_report(body->second);
      report.is_old = record.is_old;
      if (report.cuda_version != "0.0" || !report.is_old) reports.push_back(std::move(report));
    } catch (const Error& error) {
      log::debug("ignoring NVML's saved answer: " + error.cause());
    }
  }
  return reports;
}

std::optional<Record> NvmlCache::read_stall() const {
  std::optional<Record> stall;
  for (const Record& record : read_records(nvml_stall_record))
    if (record.text.starts_with(heading_) && (!stall || stall->is_old))
      stall = Record{record.text.substr(heading_.size()), record.is_old};
  return stall;
}

NvmlReport NvmlCache::ask(const Strings& arguments) {
  const auto stall = read_stall();
  if (stall && !stall->is_old) throw error_of_stall(*stall);
  if (stall) outcome.records[nvml_stall_record].clear();
  const auto start = std::chrono::steady_clock::now();
  try {
    return parse_nvml_report(run_nvml_probe(library_, options_, arguments));
  } catch (const Error& error) {
    if (std::chrono::steady_clock::now() - start > slow_failure)
      outcome.records[nvml_stall_record] = heading_ + error.cause();
    throw;
  }
}

void NvmlCache::defer() {
  const auto stall = read_stall();
  // After a stall, one start tries again and the others wait for it only briefly.
  outcome.need = !stall ? NvmlNeed::answer : stall->is_old ? NvmlNeed::refresh : NvmlNeed::none;
  throw stall ? error_of_stall(*stall) : Error{"NVML is yet to be asked"};
}

void NvmlCache::keep(const NvmlReport& report) {
  outcome.records[answer_record] = heading_ + checksum(report.json) + "\n" + report.json;
}

}  // namespace nvshim::driver
